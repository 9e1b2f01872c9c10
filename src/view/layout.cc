#include "view/layout.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/buffer_checks.h"
#include "reduce/copy.h"

namespace allfold::detail {
namespace {

// The limit on the bytes that a view spans. It keeps every sum of offsets, and the search for
// overlaps, far from overflow.
constexpr Int128 kMaxSpan = Int128{1} << 56;

// kBytes is the size of a run, or 0 to use `bytes`. With a size that is known at compile time,
// copying a single element takes one move.
template <size_t kBytes>
void copyShortRuns(std::byte* to, ptrdiff_t toStride, const std::byte* from, ptrdiff_t fromStride,
                   size_t runs, size_t bytes) {
  for (ptrdiff_t run = 0; std::cmp_less(run, runs); ++run) {
    std::memcpy(to + run * toStride, from + run * fromStride, kBytes > 0 ? kBytes : bytes);
  }
}

RowsKernel copierFor(size_t bytes) {
  switch (bytes) {
    case 1:
      return copyShortRuns<1>;
    case 2:
      return copyShortRuns<2>;
    case 4:
      return copyShortRuns<4>;
    case 8:
      return copyShortRuns<8>;
    case 16:
      return copyShortRuns<16>;
    default:
      return bytes < kCacheLineBytes ? copyShortRuns<0> : rowsKernel();
  }
}

}  // namespace

Layout::Layout(const void* first, const Shape& shape, size_t elementSize, const char* role)
    : first_(static_cast<std::byte*>(const_cast<void*>(first))), elementSize_(elementSize) {
  if (shape.dimensions > Shape::kMaxDimensions || shape.strideCount != shape.dimensions) {
    refuse("the ", role, " view has ", shape.dimensions, " sizes and ", shape.strideCount,
           " strides; it must have as many of each, and at most ", Shape::kMaxDimensions);
  }
  if (std::ranges::count(std::span(shape.sizes).first(shape.dimensions), 0U) > 0) {
    count_ = 0;
    return;
  }
  size_t run = 1;
  Int128 span = 0;
  Int128 below = 0;  // The part of the span that lies before the first element.
  for (size_t i = shape.dimensions; i-- > 0;) {
    const size_t size = shape.sizes[i];
    const Int128 stride = size > 1 ? Int128{shape.strides[i]} * elementSize : 0;
    count_ = checkedBytes(size, count_ * elementSize) / elementSize;
    span += std::min(std::max(stride, -stride), kMaxSpan) * (size - 1);
    if (span >= kMaxSpan) {
      refuse("the strides of the ", role, " view overflow the address space");
    }
    below += stride < 0 ? -stride * (size - 1) : 0;
    Dimension& inner = outer_[outerCount_ > 0 ? outerCount_ - 1 : 0];
    if (size == 1 || (outerCount_ == 0 && stride == Int128{run} * elementSize)) {
      run *= size;
    } else if (outerCount_ > 0 && stride == Int128{inner.stride} * inner.size) {
      inner.size *= size;
    } else {
      outer_[outerCount_++] = {size, static_cast<ptrdiff_t>(stride)};
    }
  }
  checkBuffer(first, elementSize, role);
  // Only the two ends of a huge view are checked, because the gaps between its elements need not be
  // mapped.
  if (span >= Int128{kHugeBytes}) {
    for (const Int128 offset : {-below, span - below}) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie anywhere.
      checkMapped(reinterpret_cast<const void*>(addressOf(first) + static_cast<uintptr_t>(offset)),
                  elementSize, first, role);
    }
  }
  run_ = FastDivmod<size_t>(run);
  size_t rows = 1;
  for (size_t i = 0; i < outerCount_; ++i) {
    bySize_[i] = FastDivmod<size_t>(outer_[i].size);
    byInner_[i] = FastDivmod<size_t>(rows);
    rows *= i > 0 ? outer_[i].size : 1;
  }
}

std::vector<Layout> Layout::checkSources(std::span<const View<const void>> sources) const {
  checkWritable();
  std::vector<Layout> inputs;
  for (const View<const void>& source : sources) {
    const Layout& input = inputs.emplace_back(source.data, source.shape, elementSize_, "input");
    if (input.count() != count_) {
      refuse("an input view has ", input.count(), " elements, and the output ", count_);
    }
    input.checkApartFrom(*this);
  }
  return inputs;
}

std::byte* Layout::placeOf(size_t run) const {
  ptrdiff_t offset = 0;
  for (size_t i = 0; i < outerCount_; ++i) {
    const auto [rest, index] = bySize_[i].divmod(run);
    offset += static_cast<ptrdiff_t>(index) * outer_[i].stride;
    run = rest;
  }
  return first_ + offset;
}

void Layout::gather(void* to, size_t offset, size_t count) const {
  transfer<true>(static_cast<std::byte*>(to), offset, count);
}

void Layout::scatter(size_t offset, const void* from, size_t count) const {
  transfer<false>(static_cast<std::byte*>(const_cast<void*>(from)), offset, count);
}

// Copies in three steps: the rest of a run that `offset` lies within, then whole runs, then the
// start of one more run.
template <bool kGather>
void Layout::transfer(std::byte* packed, size_t offset, size_t count) const {
  auto [run, skip] = run_.divmod(offset);
  if (skip > 0) {
    const size_t head = std::min(run_.divisor() - skip, count);
    packed = transferRuns<kGather>(packed, run++, 1, skip * elementSize_, head * elementSize_);
    count -= head;
  }
  const auto [runs, tail] = run_.divmod(count);
  packed = transferRuns<kGather>(packed, run, runs, 0, run_.divisor() * elementSize_);
  transferRuns<kGather>(packed, run + runs, 1, 0, tail * elementSize_);
}

// A *row* is the sequence of runs along outer_[0]. For each further dimension, a stepper tracks the
// current row's index in that dimension without dividing.
template <bool kGather>
std::byte* Layout::transferRuns(std::byte* packed, size_t firstRun, size_t runs, size_t skip,
                                size_t bytes) const {
  if (runs == 0 || bytes == 0) {
    return packed;
  }
  auto [row, column] = bySize_[0].divmod(firstRun);
  std::array<std::optional<DigitStepper<size_t>>, Shape::kMaxDimensions> indices;
  for (size_t i = 1; i < outerCount_; ++i) {
    indices[i].emplace(row, 1, byInner_[i], bySize_[i]);
  }
  const auto copy = copierFor(bytes);
  for (; runs > 0; column = 0) {
    ptrdiff_t start = static_cast<ptrdiff_t>(column) * outer_[0].stride;
    for (size_t i = 1; i < outerCount_; ++i) {
      if (auto& index = indices[i]) {
        start += static_cast<ptrdiff_t>(index->digit()) * outer_[i].stride;
        ++*index;
      }
    }
    const size_t taken = std::min(runs, outer_[0].size - column);
    if constexpr (kGather) {
      copy(packed, static_cast<ptrdiff_t>(bytes), first_ + start + skip, outer_[0].stride, taken,
           bytes);
    } else {
      copy(first_ + start + skip, outer_[0].stride, packed, static_cast<ptrdiff_t>(bytes), taken,
           bytes);
    }
    packed += taken * bytes;
    runs -= taken;
  }
  return packed;
}

}  // namespace allfold::detail
