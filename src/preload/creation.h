// Gives each new MPI communicator its state, within the call that makes it.
//
// Until that call returns, the program cannot use the communicator. So the ranks can send each
// other messages on it, which none of the program's receives will ever see.
#pragma once

#include <mpi.h>

namespace allfold::preload {

// serveChild() and serveWithSetUp() are collective over `comm`, which may be MPI_COMM_NULL. A
// failure that the other ranks know of is not thrown, but reported by later calls on `comm`.

/// Serves a communicator whose ranks are all from `parent`. It reuses the parent's set-up, so the
/// ranks only exchange their Cards.
void serveChild(MPI_Comm comm, MPI_Comm parent);

/// Serves a communicator without a parent, such as the world, with a full set-up. Throws if some
/// ranks lack the preload.
void serveWithSetUp(MPI_Comm comm);

/// Whether each rank of the world has ALLFOLD_REPORT.
bool allRanksReport();

}  // namespace allfold::preload
