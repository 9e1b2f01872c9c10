// The program's own operations, which MPI_Reduce_local applies in the one order.
#pragma once

#include <allfold/detail/steps.h>

#include "preload/eager_call.h"
#include "preload/reduction_call.h"

namespace allfold::preload {

/// Whether allfold's collectives can work on the call's buffers where they are, and if not, why.
EagerLabel::Data placeOf(const ReductionCall& call);

/// For such a call. It keeps the reference.
detail::Custom customOf(const ReductionCall& call);

/// Computes this rank's output from the packed inputs in all ranks' entries, for any datatype.
void foldPackedEntries(const EagerCall& eager, const ProgramComm& comm, const ReductionCall& call,
                       Packer& packer, detail::Scratch& memory);

}  // namespace allfold::preload
