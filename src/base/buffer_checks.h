// Checks on the caller's buffers.
#pragma once

#include <limits>

#include "base/bytes.h"
#include "base/text.h"

namespace allfold::detail {

inline size_t checkedBytes(size_t count, size_t elementSize) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, elementSize, &bytes) ||
      bytes > static_cast<size_t>(std::numeric_limits<ptrdiff_t>::max())) {
    refuse("a count of ", count, " overflows the address space");
  }
  return bytes;
}

/// A buffer of at least this size is checked with a system call, whose cost is negligible next to
/// the work on so much data.
inline constexpr size_t kHugeBytes = 1024 * kMiB;

/// Throws if the `bytes` at `part` are not all mapped, which catches an absurd count. `start` is
/// the start of the buffer that they belong to, and `role` names it in the message.
ALLFOLD_API void checkMapped(const void* part, size_t bytes, const void* start, const char* role);

inline void checkBuffer(const void* pointer, size_t bytes, const char* role) {
  if (bytes > 0 && pointer == nullptr) {
    refuse("the ", role, " is null");
  }
  if (addressOf(pointer) + bytes < bytes) {
    refuse("the ", role, " overflows the address space");
  }
  if (bytes >= kHugeBytes) [[unlikely]] {
    checkMapped(pointer, bytes, pointer, role);
  }
}

/// Throws if the input and the output overlap, unless `inPlace` is set.
inline void checkOverlap(const void* in, size_t inBytes, const void* out, size_t outBytes,
                         bool inPlace) {
  if (!inPlace && addressOf(in) < addressOf(out) + outBytes &&
      addressOf(out) < addressOf(in) + inBytes) {
    refuse("the output partly overlaps an input");
  }
}

}  // namespace allfold::detail
