// A communicator of the program's.
#pragma once

#include <mpi.h>

#include <cstddef>

namespace allfold::preload {

/// Only a probe that finds nothing is sure to look at the network, so one for that asks for this
/// tag.
inline constexpr int kUnlikelyTag = 32749;

struct ProgramComm {
  ProgramComm() = default;
  explicit ProgramComm(MPI_Comm comm) : handle(comm) {
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
  }

  size_t own() const { return static_cast<size_t>(rank); }
  size_t count() const { return static_cast<size_t>(size); }

  MPI_Comm handle = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
};

}  // namespace allfold::preload
