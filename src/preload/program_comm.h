// A communicator of the program's, on which the preload may run collectives but send no messages.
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

  // These two are the same on all ranks, since blocking and nonblocking collectives do not match
  // each other. Blocking ones have no timeout.

  /// They must be blocking ones; see duplications.h.
  bool besideDuplication = false;

  /// They may be, which is faster: the ranks are on one host, and none has a timeout.
  bool mayBlock = false;

  /// An input up to this size travels in its header. It is the same on all ranks.
  size_t inlineBytes = kLeastInlineBytes;
  static constexpr size_t kLeastInlineBytes = 80;
};

}  // namespace allfold::preload
