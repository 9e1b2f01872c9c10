#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace allfold::detail {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

/// Divides and rounds up. `count` must not be negative.
template <typename T>
constexpr T divideUp(T count, std::type_identity_t<T> divisor) {
  return (count + divisor - 1) / divisor;
}

inline uintptr_t addressOf(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

inline void copyUnlessSame(void* to, const void* from, size_t bytes) {
  if (to != from && bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace allfold::detail
