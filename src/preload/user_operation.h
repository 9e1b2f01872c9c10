// The program's own operations, as reducers that call MPI_Reduce_local.
#pragma once

#include "preload/comm_state.h"

namespace allfold::preload {

/// Collective. For a blocking call that is not empty.
Outcome applyUserOperation(CommState& state, const ReductionCall& call);

}  // namespace allfold::preload
