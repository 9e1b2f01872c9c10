// Runs a call on GPU buffers as a series of host calls on pinned memory. While one chunk is
// reduced, the next is being copied from the GPU, and the previous one back to it.
#pragma once

#include <functional>

#include "device/buffers.h"

namespace allfold::detail {

using Perform = std::function<void(const Call&)>;

/// The first call of `perform` checks that the ranks agree, and comes before any write.
void runStaged(const Call& whole, const DeviceBuffers& buffers, Device& device,
               const WaitPolicy& policy, const Perform& perform);

}  // namespace allfold::detail
