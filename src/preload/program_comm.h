// A communicator of the program's.
#pragma once

#include <mpi.h>

#include <cstddef>

namespace allfold::preload {

/// The tag of probes that only drive MPI's progress, and of the messages in creation.cc. A probe is
/// sure to poll the network only if it finds no message, so the tag is one that programs are
/// unlikely to use.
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
