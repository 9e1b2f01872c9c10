// A collective call whose arguments have been checked.
#pragma once

#include <allfold/communicator.h>

#include <cstddef>
#include <span>
#include <vector>

#include "call/agreement.h"
#include "reduce/reducer.h"

namespace allfold::detail {

struct Call {
  /// What the ranks compare. Every part of a fused call carries the description of the whole.
  Description description;

  /// What this rank does. A call that moves no data is a barrier.
  Collective collective = Collective::barrier;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  size_t count = 0;
  int root = 0;
  Reducer reducer;

  size_t bytes() const { return count * reducer.elementSize; }

  size_t inputBytes(int size) const {
    return bytes() * (collective == Collective::reduceScatter ? static_cast<size_t>(size) : 1);
  }

  bool contributes(int rank) const { return collective != Collective::broadcast || rank == root; }

  /// Computes this rank's output from every rank's whole input. Changes `inputs`.
  void finishFrom(std::span<const void*> inputs, int rank) const;
};

class CallChecker {
 public:
  CallChecker(int rank, int size) : rank_(rank), size_(size) {}

  /// Throws Error for arguments that are not valid.
  Call check(const Arguments& arguments);

 private:
  struct Extent {
    uintptr_t begin;
    uintptr_t end;
    bool written;
  };

  void checkBuffers(const Call& call) const;
  void checkFused(std::span<const Buffer> buffers, Call& call);

  int rank_;
  int size_;
  std::vector<Extent> extents_;
};

}  // namespace allfold::detail
