// Tries a workspace before it is trusted. CUDA can open another GPU's memory and then read wrong
// values from it with no error, as behind some IOMMUs.
#pragma once

#include "base/backoff.h"
#include "base/device.h"

namespace allfold::detail {

/// Writes a new random value at both ends of this rank's workspace, and returns it.
uint64_t writeToken(Device& device, const WaitPolicy& policy);

/// Whether both a copy and a kernel read `token` at both ends of `workspace`. Throws if they cannot
/// run.
bool readsToken(Device& device, const std::byte* workspace, uint64_t token,
                const WaitPolicy& policy);

}  // namespace allfold::detail
