#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <functional>

#include "base/network.h"

namespace allfold::detail {

/// Takes ownership of `own`, unless it throws. The first channel that it opens is the set-up's.
ALLFOLD_API std::shared_ptr<Network> makeMpiNetwork(MPI_Comm own);

/// Collective: a set-up on the communicator that `makeOwn` gives, and its first Communicator.
/// `makeOwn` is collective too, and allocates nothing that it cannot do without. Every rank calls
/// it once, even one that has failed, since the others can hear of that only on its result.
ALLFOLD_API Communicator setUpOverMpi(const Options& options,
                                      std::chrono::milliseconds defaultTimeout,
                                      const std::function<MPI_Comm(const WaitPolicy&)>& makeOwn);

}  // namespace allfold::detail
