// The ordinary copy into and out of shared memory. It avoids memcpy, which switches to REP MOVSB.
// On some AMD CPUs that runs at a quarter of the speed when the two addresses are a few bytes apart
// modulo 4096, as a page-aligned slot and a block from malloc are. stream.h has the copies with
// other kinds of store.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace allfold::detail {

/// Memory that a copy prefetches while it runs. Of each range, it prefetches at most as many bytes
/// as it copies.
struct Prefetch {
  /// Prefetched for writing. A cache line that is read and then overwritten would otherwise cross
  /// between the cores twice.
  std::span<const std::byte> claim{};

  /// Prefetched into L2 for reading. A copy between caches leaves main memory idle, so there is
  /// bandwidth to spare.
  std::span<const std::byte> read{};
};

using CopyKernel = void (*)(std::byte* to, const std::byte* from, size_t bytes,
                            const Prefetch& ahead);

/// The smallest size in bytes that a CopyKernel accepts.
inline constexpr size_t kLeastKernelCopy = 256;

/// Copies `rows` rows that start a stride apart. Each row has `bytes` bytes, which must be at least
/// a cache line.
using RowsKernel = void (*)(std::byte* to, ptrdiff_t toStride, const std::byte* from,
                            ptrdiff_t fromStride, size_t rows, size_t bytes);

ALLFOLD_API CopyKernel copyKernel();
RowsKernel rowsKernel();

/// Starts to fetch a cache line with the right to write it.
inline void claimLine(const void* line) {
#ifdef __x86_64__
  // __builtin_prefetch emits PREFETCHW only with an extra compiler flag.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const std::byte*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

/// Prefetches byte `offset` of the row that is 16 rows ahead. The hardware prefetchers lose track
/// at every gap between rows.
inline void fetchLaterRow(const std::byte* row, ptrdiff_t stride, size_t offset) {
  const uintptr_t later = reinterpret_cast<uintptr_t>(row) + static_cast<uintptr_t>(16 * stride);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond the buffer.
  __builtin_prefetch(reinterpret_cast<const void*>(later + offset));
}

/// Copies `bytes` bytes. The two ranges must be disjoint or identical.
inline void copyBytes(void* to, const void* from, size_t bytes, const Prefetch& ahead = {}) {
  if (to == from || bytes == 0) {
    return;
  }
  if (bytes < kLeastKernelCopy) {
    // The empty asm hides the bound on `bytes` from GCC, which would otherwise copy with REP MOVSQ.
    // That instruction is slow to start.
    asm("" : "+r"(bytes));
    std::memcpy(to, from, bytes);
  } else {
    copyKernel()(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes, ahead);
  }
}

}  // namespace allfold::detail
