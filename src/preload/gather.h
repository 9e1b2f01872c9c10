// A reduction that needs no set-up: MPI gathers every rank's input, and each rank folds them.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <array>

#include "base/memory.h"

namespace allfold::preload {

struct Ranks {
  explicit Ranks(MPI_Comm of);

  MPI_Comm comm;
  size_t own;
  size_t count;
};

/// Where a rank stands with setting the communicator up.
struct Standing {
  uint64_t serial;  // Of the heirloom that it holds, or 0.
  uint32_t spent;
  bool full;  // It can keep no more Communicators.
  std::array<std::byte, 3> unused{};
};

class Gather {
 public:
  /// Collective: the ranks describe their calls to each other.
  Gather(const Ranks& ranks, const detail::Arguments& arguments, const Standing& standing);

  bool anyObjects() const { return anyObjects_; }

  /// The serial if all have the same, the most spent, and whether any is full.
  const Standing& standing() const { return standing_; }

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
  Standing standing_;
  detail::Scratch memory_;
  size_t inputBytes_ = 0;
  bool anyObjects_ = false;
  bool agreed_ = true;
};

}  // namespace allfold::preload
