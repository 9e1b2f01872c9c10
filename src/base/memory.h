// Checks on the caller's buffers, and the library's own aligned ones.
#pragma once

#include <allfold/index.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <new>

#include "base/text.h"

namespace allfold::detail {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

inline size_t checkedBytes(size_t count, size_t elementSize) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, elementSize, &bytes) ||
      bytes > static_cast<size_t>(std::numeric_limits<ptrdiff_t>::max())) {
    refuse("a count of ", count, " overflows the address space");
  }
  return bytes;
}

inline uintptr_t addressOf(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

/// Asking the kernel about a buffer costs nothing beside this many bytes.
inline constexpr size_t kHugeBytes = 1024 * kMiB;

/// Throws if part of the buffer at `start` is not there, as when a count is absurd.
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

/// An input and an output are apart, unless they are `inPlace`.
inline void checkOverlap(const void* in, size_t inBytes, const void* out, size_t outBytes,
                         bool inPlace) {
  if (!inPlace && addressOf(in) < addressOf(out) + outBytes &&
      addressOf(out) < addressOf(in) + inBytes) {
    refuse("the output partly overlaps an input");
  }
}

inline void copyUnlessSame(void* to, const void* from, size_t bytes) {
  if (to != from && bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

/// Cache-line aligned memory that only grows.
class Scratch {
 public:
  /// Growing drops the contents.
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      memory_.reset(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
      capacity_ = bytes;
    }
    return memory_.get();
  }

  std::byte* data() const { return memory_.get(); }

  /// Gives the memory up without freeing it, because a transport may still write to it.
  void leak() {
    static_cast<void>(memory_.release());  // NOLINT(bugprone-unused-return-value)
    capacity_ = 0;
  }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
  struct Free {
    void operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  size_t capacity_ = 0;
};

}  // namespace allfold::detail
