// A collective call whose arguments have been checked.
#pragma once

#include <allfold/communicator.h>

#include <cstddef>
#include <span>

#include "call/agreement.h"
#include "reduce/copy.h"
#include "reduce/reducer.h"
#include "view/layout.h"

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

  /// For the values that read() gives and write() takes.
  Reducer reducer{};

  /// Set for a view that is not contiguous.
  const Layout* inLayout = nullptr;
  const Layout* outLayout = nullptr;

  /// Set if only this rank can load its elements, as in a scaled sum. The values are then the
  /// partial results of this reducer.
  const Reducer* converter = nullptr;

  /// Whether the buffer holds the values as they are, one after another.
  bool plainInput() const { return inLayout == nullptr && converter == nullptr; }
  bool plainOutput() const { return outLayout == nullptr && converter == nullptr; }

  /// Of one element in the caller's buffers.
  size_t storedSize() const { return (converter != nullptr ? *converter : reducer).elementSize; }

  size_t bytes() const { return count * reducer.elementSize; }

  size_t inputCount(int size) const {
    return count * (collective == Collective::reduceScatter ? static_cast<size_t>(size) : 1);
  }
  size_t inputBytes(int size) const { return inputCount(size) * reducer.elementSize; }

  bool contributes(int rank) const { return collective != Collective::broadcast || rank == root; }

  bool hasOutput(int rank) const {
    return collective == Collective::reduce ? rank == root
                                            : collective != Collective::broadcast || rank != root;
  }

  void read(void* to, Slice slice) const {
    if (plainInput()) {
      copyBytes(to, in + slice.offset * reducer.elementSize, slice.count * reducer.elementSize);
    } else {
      pack(static_cast<std::byte*>(to), slice);
    }
  }

  void write(Slice slice, const void* from, const Prefetch& ahead = {}) const {
    if (plainOutput()) {
      copyBytes(out + slice.offset * reducer.elementSize, from, slice.count * reducer.elementSize,
                ahead);
    } else {
      unpack(slice, static_cast<const std::byte*>(from));
    }
  }

  /// Computes this rank's output from the values of every rank's whole input. Changes `inputs`.
  void finishFrom(std::span<const void*> inputs, int rank) const;

 private:
  void pack(std::byte* to, Slice slice) const;
  void unpack(Slice slice, const std::byte* from) const;
  void foldInto(std::span<const void*> inputs) const;
};

}  // namespace allfold::detail
