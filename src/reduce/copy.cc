// The copy loops, which Highway compiles once per instruction set.
#include <allfold/index.h>

#include <utility>

#include "reduce/kernels.h"
#include "reduce/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/copy.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "reduce/formats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {
namespace {

HWY_INLINE void copyLine(std::byte* to, const std::byte* from) {
  const hn::ScalableTag<uint64_t> d;
  constexpr size_t kVectorBytes = hn::MaxLanes(d) * sizeof(uint64_t);
#pragma GCC unroll 8
  for (size_t i = 0; i < kCacheLineBytes; i += kVectorBytes) {
    storeBytes(loadBytes(d, from + i), to + i);
  }
}

// The loop stores whole aligned cache lines. The unaligned head and tail are copied separately, as
// one line and two lines that may overlap what the loop copies.
void copy(std::byte* to, const std::byte* from, size_t bytes, const Prefetch& ahead) {
  const auto [claim, read] = ahead;
  constexpr size_t kLine = kCacheLineBytes;
  copyLine(to, from);
  for (size_t i = kLine - reinterpret_cast<uintptr_t>(to) % kLine; i + 2 * kLine < bytes;
       i += 2 * kLine) {
    if (i + kLine <= claim.size()) {
      claimLine(&claim[i - 1]);
      claimLine(&claim[i - 1 + kLine]);
    }
    if (i + kLine <= read.size()) {
      __builtin_prefetch(&read[i - 1], 0, 2);
      __builtin_prefetch(&read[i - 1 + kLine], 0, 2);
    }
    copyLine(to + i, from + i);
    copyLine(to + i + kLine, from + i + kLine);
  }
  copyLine(to + bytes - 2 * kLine, from + bytes - 2 * kLine);
  copyLine(to + bytes - kLine, from + bytes - kLine);
}

void copyRows(std::byte* to, ptrdiff_t toStride, const std::byte* from, ptrdiff_t fromStride,
              size_t rows, size_t bytes) {
  const bool gathers = std::cmp_not_equal(fromStride, bytes);
  const size_t last = bytes - kCacheLineBytes;
  for (ptrdiff_t row = 0; std::cmp_less(row, rows); ++row) {
    std::byte* toRow = to + row * toStride;
    const std::byte* fromRow = from + row * fromStride;
    const auto fetch = [&](size_t offset) {
      fetchLaterRow(gathers ? fromRow : toRow, gathers ? fromStride : toStride, offset);
    };
    for (size_t i = 0; i < last; i += kCacheLineBytes) {
      fetch(i);
      copyLine(toRow + i, fromRow + i);
    }
    fetch(last);
    fetch(bytes - 1);
    copyLine(toRow + last, fromRow + last);
  }
}

void fillCopies(KernelTable& table) {
  table.copy = copy;
  table.copyRows = copyRows;
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void allfold::detail::addCopyKernels(KernelTable& table) {
  ALLFOLD_FOR_ISA(table.isa, fillCopies)(table);
}
#endif
