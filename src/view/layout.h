// Where the elements of a strided view lie.
#pragma once

#include <allfold/index.h>
#include <allfold/view.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "reduce/copy.h"

namespace allfold::detail {

/// A validated view in simplified form. A *run* is a stretch of elements that are adjacent in
/// memory. All runs have the same length, and the outer dimensions say where they lie.
class ALLFOLD_API Layout {
 public:
  struct Dimension {
    size_t size = 1;
    ptrdiff_t stride = 0;  // In bytes.

    bool operator==(const Dimension&) const = default;
  };

  /// Throws for a shape that is not valid. `role` names the view in the message.
  Layout(const void* first, const Shape& shape, size_t elementSize, const char* role);

  size_t count() const { return count_; }
  bool isContiguous() const { return outerCount_ == 0; }

  /// Copy `count` elements, from number `offset` on, out of and into the view.
  void gather(void* to, size_t offset, size_t count) const;
  void scatter(size_t offset, const void* from, size_t count) const;

  size_t runBytes() const { return run_.divisor() * elementSize_; }

  /// The dimensions that runs are arranged in, from the innermost out.
  std::span<const Dimension> outer() const { return std::span(outer_).first(outerCount_); }

  /// Calls visit(address, count) for each group of adjacent elements in `slice`.
  template <typename Visit>
  void forEachRun(Slice slice, Visit visit) const {
    auto [run, skip] = run_.divmod(slice.offset);
    const ptrdiff_t stride = outer_[0].stride;
    while (slice.count > 0) {
      std::byte* place = placeOf(run);
      for (size_t column = run % bySize_[0];; place += stride) {
        const size_t count = std::min(run_.divisor() - skip, slice.count);
        for (size_t offset = 0; offset <= std::min<size_t>(runBytes(), 512);
             offset += kCacheLineBytes) {
          fetchLaterRow(place, stride, offset);
        }
        visit(place + skip * elementSize_, count);
        slice.count -= count;
        skip = 0;
        ++run;
        if (slice.count == 0 || ++column == outer_[0].size) {
          break;
        }
      }
    }
  }

  /// Throws if two elements of this view overlap in memory.
  void checkWritable() const;

  /// Throws if this view shares memory with `output`, unless both are the same view.
  void checkApartFrom(const Layout& output) const;

  /// Returns the layouts of a fold's sources. Throws unless this view can be the output of that
  /// fold.
  std::vector<Layout> checkSources(std::span<const View<const void>> sources) const;

 private:
  std::byte* placeOf(size_t run) const;

  template <bool kGather>
  void transfer(std::byte* packed, size_t offset, size_t count) const;
  template <bool kGather>
  std::byte* transferRuns(std::byte* packed, size_t firstRun, size_t runs, size_t skip,
                          size_t bytes) const;

  std::byte* first_;
  size_t elementSize_;
  size_t count_ = 1;

  // run_ is the number of elements in a run. The outer dimensions are merged where possible, and
  // listed from the innermost out.
  FastDivmod<size_t> run_;
  size_t outerCount_ = 0;
  std::array<Dimension, Shape::kMaxDimensions> outer_{};
  std::array<FastDivmod<size_t>, Shape::kMaxDimensions> bySize_;
  std::array<FastDivmod<size_t>, Shape::kMaxDimensions> byInner_;  // Rows per index step.
};

}  // namespace allfold::detail
