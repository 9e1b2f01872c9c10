#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

namespace allfold::detail {

/// fromMpi(), for both layouts of Options.
Communicator communicatorOver(MPI_Comm comm, const Options& options);

}  // namespace allfold::detail
