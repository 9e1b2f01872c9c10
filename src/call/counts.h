// The blocks of a call that has a count for each rank.
#pragma once

#include <allfold/index.h>

#include <vector>

#include "call/pattern.h"

namespace allfold::detail {

/// Block r of the input has the number r, and block r of the output has size + r.
class VariableCounts {
 public:
  /// What a rank tells each other rank before an alltoallv.
  struct Notice {
    Slice block;  // The range of the sender's input that is meant for the receiver.
    size_t largestBlock;
    size_t total;
  };

  /// Throws for lists that are not valid.
  void assign(const Counts& counts, const Pattern& pattern, int size);

  /// The notices that this rank sends, followed by room for the notices that it receives.
  std::span<Notice> notices() { return notices_; }

  /// Takes in the notices once they have arrived. Throws ErrorCode::mismatch unless their counts
  /// are what `rank` expects.
  void acceptNotices(int rank);

  Slice block(size_t number) const { return blocks_[number]; }

  /// Returns where a block lies in the caller's buffer, which may have gaps. block() gives its
  /// place with the gaps removed, which is how blocks travel.
  Slice stored(size_t number) const {
    const std::span<const size_t> starts = starts_[number < size() ? 0 : 1];
    return starts.empty() ? blocks_[number] : Slice{starts[number % size()], blocks_[number].count};
  }
  bool isPacked(bool output) const { return starts_[output ? 1 : 0].empty(); }

  size_t total(bool output) const { return totals_[output ? 1 : 0]; }

  /// The largest block and the largest input on any rank, in elements.
  size_t largestBlock() const { return largestBlock_; }
  size_t largestInput() const { return largestInput_; }

  /// The offset in rank `giver`'s input of the block for `getter`, which must be this rank.
  size_t startIn(size_t giver, size_t getter) const {
    return notices_.empty() ? blocks_[getter].offset : notices_[size() + giver].block.offset;
  }

 private:
  size_t size() const { return blocks_.size() / 2; }

  std::vector<Slice> blocks_;
  std::vector<Notice> notices_;
  std::array<std::span<const size_t>, 2> starts_;
  std::array<size_t, 2> totals_{};
  size_t largestBlock_ = 0;
  size_t largestInput_ = 0;
};

}  // namespace allfold::detail
