// Two reductions across hosts cannot rely on every rank staying for a second step: MPI_Iallreduce,
// and a small MPI_Reduce, whose senders return early. So a single MPI collective moves their data.
//
// If the order cannot change the result, that collective is MPI's own reduction, with allfold's
// kernels. Otherwise each rank that gets the result gathers all inputs, and folds them itself.
#pragma once

#include "preload/comm_state.h"

namespace allfold::preload {

/// Whether MPI_Reduce is so small that a sender may run ahead of the root.
bool isEagerOverMpi(const ProgramComm& comm, size_t bytes);

// reduceOverMpi() and startOverMpi() need a valid call. The ranks' arguments are not compared.
Outcome reduceOverMpi(const ProgramComm& comm, const ReductionCall& call,
                      const Reduction& reduction);
Outcome startOverMpi(CommState& state, const ReductionCall& call, const Reduction& reduction);

}  // namespace allfold::preload
