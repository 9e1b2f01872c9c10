// A collective call whose arguments have been checked.
#pragma once

#include <allfold/communicator.h>

#include <cstddef>
#include <span>

#include "call/counts.h"
#include "call/signature.h"
#include "reduce/codec.h"
#include "reduce/copy.h"
#include "reduce/reducer.h"
#include "view/layout.h"

namespace allfold::detail {

struct Call {
  /// What the ranks compare. Every part of a fused call carries the signature of the whole.
  CallSignature signature;

  /// The collective that this rank runs. A call that moves no data runs as a barrier.
  Collective collective = Collective::barrier;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  size_t count = 0;  // Elements in one block. If blocks differ, in the largest on any rank.
  int root = 0;
  int rank = 0;
  int size = 1;

  /// The reducer for the values that read() produces and write() consumes.
  Reducer reducer{};

  /// Set for a view that is not contiguous.
  const Layout* inLayout = nullptr;
  const Layout* outLayout = nullptr;

  /// Set if only this rank can run the load step on its elements, as in a scaled sum, where each
  /// rank has its own factor. read() and write() then convert between elements and the partial
  /// results of this reducer.
  const Reducer* converter = nullptr;

  /// Set if the blocks have individual counts or offsets.
  const VariableCounts* variable = nullptr;

  /// Whether the output overwrites blocks of the input that are meant for other ranks.
  bool aliased = false;

  /// `codec` is set if the call uses lossy compression between hosts. `residual` is then
  /// CallCompression::residual.
  const Codec* codec = nullptr;
  std::byte* residual = nullptr;

  /// Set for a reducer of whole buffers. `reducer` then only moves elements.
  const Custom* bufferReducer = nullptr;

  /// The element type, or uint8 for a user-defined type. It is the same on all ranks.
  DataType type = DataType::uint8;

  /// Returns an internal call that runs as part of this one, and only moves blocks of `bytes`
  /// bytes.
  Call helper(Collective other, const void* from = nullptr, void* to = nullptr,
              size_t bytes = 0) const {
    return {signature,
            other,
            static_cast<const std::byte*>(from),
            static_cast<std::byte*>(to),
            bytes,
            0,
            rank,
            size,
            Reducer::copying(1)};
  }

  const Pattern& pattern() const { return patternOf(collective); }
  bool gives() const { return Pattern::includes(pattern().givers, rank, root); }
  bool gets() const { return Pattern::includes(pattern().getters, rank, root); }

  /// Whether the buffer is contiguous and needs no conversion, so that it can be used directly.
  bool plainInput() const { return inLayout == nullptr && converter == nullptr; }
  bool plainOutput() const { return outLayout == nullptr && converter == nullptr; }

  /// The size in bytes of one element in the caller's buffers.
  size_t storedSize() const { return (converter != nullptr ? *converter : reducer).elementSize; }

  /// Returns a block's range of elements. Blocks are numbered as in VariableCounts. A block that is
  /// longer than `count` is cut short.
  Slice block(int number) const {
    return variable != nullptr
               ? cut(variable->block(static_cast<size_t>(number)))
               : Slice{static_cast<size_t>(number < size ? number : number - size) * count, count};
  }

  /// The number of blocks in this rank's input and output, or 0 for a buffer that it does not use.
  int inputBlocks() const { return !gives() ? 0 : pattern().scatters() ? size : 1; }
  int outputBlocks() const { return !gets() ? 0 : pattern().gathers() ? size : 1; }
  Slice inputBlock(int index) const {
    return pattern().scatters() ? stored(index) : Slice{0, block(size + rank).count};
  }
  Slice outputBlock(int index) const {
    return pattern().gathers() ? stored(size + index) : Slice{0, block(rank).count};
  }
  size_t inputCount() const {
    return !gives() ? 0 : pattern().scatters() ? total(false) : block(size + rank).count;
  }
  size_t outputCount() const {
    return !gets() ? 0 : pattern().gathers() ? total(true) : block(rank).count;
  }

  /// Whether the blocks of the input follow one another.
  bool packedInput() const { return variable == nullptr || variable->isPacked(false); }

  /// The size in bytes of the largest input on any rank.
  size_t largestInput() const {
    const size_t blocks = pattern().scatters() ? static_cast<size_t>(size) : 1;
    return (variable != nullptr ? variable->largestInput() : count * blocks) * reducer.elementSize;
  }

  /// The offset in rank `giver`'s input of the elements that are meant for this rank.
  size_t startIn(int giver) const {
    if (!pattern().scatters()) {
      return 0;
    }
    return variable != nullptr
               ? variable->startIn(static_cast<size_t>(giver), static_cast<size_t>(rank))
               : block(rank).offset;
  }

  void read(void* to, Slice slice) const {
    if (plainInput()) {
      copyBytes(to, in + slice.offset * reducer.elementSize, slice.count * reducer.elementSize);
    } else {
      pack(static_cast<std::byte*>(to), slice);
    }
  }

  /// Copies the whole input to `to`, with no gaps between the blocks.
  void readAll(std::byte* to) const;

  void write(Slice slice, const void* from, const Prefetch& ahead = {}) const {
    if (plainOutput()) {
      copyBytes(out + slice.offset * reducer.elementSize, from, slice.count * reducer.elementSize,
                ahead);
    } else {
      unpack(slice, static_cast<const std::byte*>(from));
    }
  }

  /// Computes this rank's output from the values of every rank's whole input. Changes `inputs`.
  void finishFrom(std::span<const void*> inputs) const;

 private:
  Slice cut(Slice whole) const { return {whole.offset, std::min(whole.count, count)}; }
  Slice stored(int number) const {
    return variable != nullptr ? cut(variable->stored(static_cast<size_t>(number))) : block(number);
  }
  size_t total(bool output) const {
    return variable != nullptr ? variable->total(output) : count * static_cast<size_t>(size);
  }

  void pack(std::byte* to, Slice slice) const;
  void unpack(Slice slice, const std::byte* from) const;
  void foldInto(std::span<const void*> inputs, size_t total) const;
};

}  // namespace allfold::detail
