// Gives each new MPI communicator its state, within the call that makes it.
//
// Until that call returns, the program cannot use the communicator. So the ranks can send each
// other messages on it, which none of the program's receives will ever see.
#pragma once

#include <mpi.h>

namespace allfold::preload {

// These two are collective over `comm`, which may be null. A failure that the other ranks know of
// is left for the communicator's calls to report.

/// For one whose ranks are all from `parent`. It takes no more than an exchange of their cards.
void serveChild(MPI_Comm comm, MPI_Comm parent);

/// For any other, such as the world: it takes a set-up. Throws if some ranks lack the preload.
void serveWithSetUp(MPI_Comm comm);

/// Whether each rank of the world has ALLFOLD_REPORT.
bool allRanksReport();

}  // namespace allfold::preload
