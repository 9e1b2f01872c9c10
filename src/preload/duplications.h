// The program's pending calls of MPI_Comm_idup.
//
// Open MPI's starts a chain of nonblocking collectives on the original, each when the last has
// ended. One that the preload started meanwhile would take another place in that chain on each
// rank, and meet the wrong messages. Other MPIs need none of this.
#pragma once

#include <mpi.h>

namespace allfold::preload {

void noteDuplication(MPI_Comm original, MPI_Request request);

/// Makes progress, and leaves the program's requests as they are.
bool isBeingDuplicated(MPI_Comm comm);

}  // namespace allfold::preload
