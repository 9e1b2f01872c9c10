// The two reductions across hosts in which a rank cannot stay for a second step: MPI_Iallreduce,
// and the small MPI_Reduce whose senders run ahead. One collective of MPI's moves their data.
//
// Where the order cannot change the result, that is MPI's own reduction, with allfold's kernels.
// Otherwise each getter gathers all inputs, and folds them.
#pragma once

#include "preload/comm_state.h"

namespace allfold::preload {

/// Whether MPI_Reduce is so small that a sender may run ahead of the root.
bool isEagerOverMpi(const ProgramComm& comm, size_t bytes);

// These two are for a valid call. The ranks compare nothing.
Outcome reduceOverMpi(const ProgramComm& comm, const ReductionCall& call,
                      const Reduction& reduction);
Outcome startOverMpi(CommState& state, const ReductionCall& call, const Reduction& reduction);

}  // namespace allfold::preload
