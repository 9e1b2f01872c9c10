// Fails each of one rank's allocations in turn, once and for good.
#pragma once

#include <functional>

#include "ranks/world.h"

namespace allfold::test {

/// Makes a call in which every rank gives `value`, and says whether the result is right. It must
/// allocate nothing itself.
using TrialCall = std::function<bool(Communicator& comm, int value)>;

/// In each trial, `call` runs twice on a new communicator. It must give the right result, or
/// `system` on the failing rank and `remote` elsewhere. With `refusal`, that error is the result.
void failEachAllocation(const Options& options, const TrialCall& call,
                        std::optional<ErrorCode> refusal = {});

}  // namespace allfold::test
