// The ordinary copy in and out of shared memory. memcpy will not do: it turns to REP MOVSB, which
// on some of AMD's CPUs runs at a quarter of the speed when the two addresses are a few bytes apart
// modulo 4096, as a page-aligned slot and a block from malloc are. stream.h has the other copies.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace allfold::detail {

/// Memory that a copy fetches on the side, at most as much of each as it copies.
struct Prefetch {
  /// With the right to write it. A line that is read and then overwritten would otherwise cross
  /// between the cores twice.
  std::span<const std::byte> claim{};

  /// Into L2. A copy between caches leaves main memory idle.
  std::span<const std::byte> read{};
};

using CopyKernel = void (*)(std::byte* to, const std::byte* from, size_t bytes,
                            const Prefetch& ahead);

/// The least that a CopyKernel takes.
inline constexpr size_t kLeastKernelCopy = 256;

/// Copies `rows` rows of `bytes` each, at least a cache line, that start a stride apart.
using RowsKernel = void (*)(std::byte* to, ptrdiff_t toStride, const std::byte* from,
                            ptrdiff_t fromStride, size_t rows, size_t bytes);

ALLFOLD_API CopyKernel copyKernel();
RowsKernel rowsKernel();

/// Starts to fetch a cache line with the right to write it.
inline void claimLine(const void* line) {
#ifdef __x86_64__
  // The builtin needs a flag to emit this one.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const std::byte*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

/// The hardware's prefetchers lose the thread at every gap between rows, so this does their work.
inline void fetchLaterRow(const std::byte* row, ptrdiff_t stride, size_t offset) {
  const uintptr_t later = reinterpret_cast<uintptr_t>(row) + static_cast<uintptr_t>(16 * stride);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond the buffer.
  __builtin_prefetch(reinterpret_cast<const void*>(later + offset));
}

/// The ranges must be apart, or the same.
inline void copyBytes(void* to, const void* from, size_t bytes, const Prefetch& ahead = {}) {
  if (to == from || bytes == 0) {
    return;
  }
  if (bytes < kLeastKernelCopy) {
    // If GCC knew the bound, it would copy with REP MOVSQ, which is slow to start.
    asm("" : "+r"(bytes));
    std::memcpy(to, from, bytes);
  } else {
    copyKernel()(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes, ahead);
  }
}

}  // namespace allfold::detail
