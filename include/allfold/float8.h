// 8-bit floating-point storage types with PyTorch's encodings, for host and CUDA device code.
// Like the 16-bit ones, they round to nearest-even whatever the floating-point modes are.
#pragma once

#include <allfold/config.h>
#include <allfold/half.h>

#include <cstdint>

namespace allfold {

/// Four exponent bits and three fraction bits. It has no infinity: it saturates at 448.
struct float8_e4m3fn {
  uint8_t bits;

  float8_e4m3fn() = default;

  ALLFOLD_HOST_DEVICE constexpr explicit float8_e4m3fn(float value)
      : bits(static_cast<uint8_t>(detail::narrowBits<4, 3>(value, 0x7e, 0x7f))) {}

  ALLFOLD_HOST_DEVICE constexpr explicit operator float() const {
    return detail::widenBits<4, 3>(bits, 0x7f, 0x7fc00000);
  }
};

/// The upper half of a float16. It overflows to infinity.
struct float8_e5m2 {
  uint8_t bits;

  float8_e5m2() = default;

  ALLFOLD_HOST_DEVICE constexpr explicit float8_e5m2(float value)
      : bits(static_cast<uint8_t>(detail::narrowBits<5, 2>(value, 0x7c, 0x7f))) {}

  ALLFOLD_HOST_DEVICE constexpr explicit operator float() const {
    return detail::widenBits<5, 2>(bits, 0x7c, 0x7f800000);
  }
};

}  // namespace allfold
