#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <functional>

#include "base/network.h"

namespace allfold::detail {

/// Takes ownership of `own`, unless it throws. The network's first openChannel() returns the
/// channel that the set-up used.
ALLFOLD_API std::shared_ptr<Network> makeMpiNetwork(MPI_Comm own);

/// Collective: runs a set-up on the MPI communicator that `makeOwn` creates, and returns the first
/// Communicator. `makeOwn` is collective too, and should allocate only what it must. Every rank
/// calls it once, even a rank that has already failed, because the failure can be reported only on
/// the communicator that it creates.
ALLFOLD_API Communicator setUpOverMpi(const Options& options,
                                      std::chrono::milliseconds defaultTimeout,
                                      const std::function<MPI_Comm(const WaitPolicy&)>& makeOwn);

}  // namespace allfold::detail
