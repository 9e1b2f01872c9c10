// Custom reducers that several suites use. Each is registered at its first use.
#pragma once

#include <allfold/custom.h>

#include <stdexcept>

namespace allfold::test {

/// A string of hexadecimal digits. Appending is associative, and shows any change of order.
struct Trail {
  uint64_t digits;
  uint32_t length;

  static Trail of(int rank) { return {static_cast<uint64_t>(rank) + 1, 1}; }

  static Trail ofAll(int size) {
    return {0x123456789abcdefU >> (4 * (15 - size)), static_cast<uint32_t>(size)};
  }
};

inline const Reduction& appendTrails() {
  static const Reduction reduction =
      registerReducer<Trail>("append", Commutes::no, [](Trail a, Trail b) noexcept {
        return Trail{a.digits << (4 * b.length) | b.digits, a.length + b.length};
      });
  return reduction;
}

/// A block function with the bits of Op::avg on bfloat16.
inline const Reduction& wideMean() {
  static const Reduction reduction = registerReducer<bfloat16>(
      "wide mean", Commutes::yes, [](bfloat16 x) { return static_cast<float>(x); },
      [](float* out, const float* a, const float* b, size_t count) {
        for (size_t i = 0; i < count; ++i) {
          out[i] = a[i];  // So that it fails if `out` is `b`.
          out[i] += b[i];
        }
      },
      [](float total, size_t ranks) { return bfloat16(total / static_cast<float>(ranks)); });
  return reduction;
}

inline constexpr int kPoison = -1'000'000;

inline const Reduction& throwsOnPoison() {
  static const Reduction reduction = registerReducer<int>("picky", Commutes::yes, [](int a, int b) {
    if (a == kPoison || b == kPoison) {
      throw std::domain_error("poisoned");
    }
    return a + b;
  });
  return reduction;
}

}  // namespace allfold::test
