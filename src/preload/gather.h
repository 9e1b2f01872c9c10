// A reduction that needs no set-up: MPI gathers every rank's input, and each rank folds them.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include "base/memory.h"

namespace allfold::preload {

struct Ranks {
  explicit Ranks(MPI_Comm of);

  MPI_Comm comm;
  size_t own;
  size_t count;
};

class Gather {
 public:
  /// Collective: the ranks describe their calls to each other. `full` says that this rank can keep
  /// no more Communicators.
  Gather(const Ranks& ranks, const detail::Arguments& arguments, bool full);

  bool anyObjects() const { return anyObjects_; }
  bool anyFull() const { return anyFull_; }

  /// Whether all made the same call, under the same valid settings.
  bool agreed() const { return agreed_; }

  size_t inputBytes() const { return inputBytes_; }

  /// Collective, for a call that is agreed and has no objection. It takes memory for all inputs.
  void finish();

 private:
  bool inspectBuffers();
  void exchange(size_t bytesPerRank);

  const Ranks& ranks_;
  const detail::Arguments& arguments_;
  detail::Scratch memory_;
  size_t inputBytes_ = 0;
  bool anyObjects_ = false;
  bool anyFull_ = false;
  bool agreed_ = true;
};

}  // namespace allfold::preload
