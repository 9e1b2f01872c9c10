// 16-bit floating-point storage types, for host and CUDA device code.
//
// Conversions use integer operations only, so they round to nearest-even and keep subnormals
// whatever the floating-point modes are.
#pragma once

#include <allfold/config.h>

#include <cstdint>

namespace allfold {
namespace detail {

// std::bit_cast is not callable from device code.
ALLFOLD_HOST_DEVICE constexpr uint32_t floatToBits(float value) {
  return __builtin_bit_cast(uint32_t, value);
}

ALLFOLD_HOST_DEVICE constexpr float bitsToFloat(uint32_t bits) {
  return __builtin_bit_cast(float, bits);
}

ALLFOLD_HOST_DEVICE constexpr uint32_t shiftRoundingToEven(uint32_t value, uint32_t shift) {
  return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

}  // namespace detail

/// IEEE 754 binary16.
struct float16 {
  uint16_t bits;

  float16() = default;

  ALLFOLD_HOST_DEVICE constexpr explicit float16(float value) : bits(0) {
    const uint32_t wide = detail::floatToBits(value);
    const uint32_t magnitude = wide & 0x7fffffff;
    const uint32_t exponent = magnitude >> 23;
    uint32_t narrow = 0;
    if (magnitude > 0x7f800000) {
      narrow = 0x7e00;
    } else if (exponent >= 127 + 16) {
      narrow = 0x7c00;
    } else if (exponent >= 127 - 14) {  // A carry out of the fraction raises the exponent.
      narrow = detail::shiftRoundingToEven(magnitude - (kBiasGap << 23), 13);
    } else if (exponent >= 127 - 25) {
      narrow = detail::shiftRoundingToEven((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
    }
    bits = static_cast<uint16_t>(((wide >> 16) & 0x8000) | narrow);
  }

  ALLFOLD_HOST_DEVICE constexpr explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = 0;
    if (magnitude >= 0x7c00) {
      wide = (magnitude << 13) | 0x7f800000;
    } else if (magnitude >= 0x400) {
      wide = (magnitude << 13) + (kBiasGap << 23);
    } else if (magnitude != 0) {  // Exact: a small integer, scaled by 2^-24.
      wide = detail::floatToBits(static_cast<float>(magnitude)) - (24U << 23);
    }
    return detail::bitsToFloat(((bits & 0x8000U) << 16) | wide);
  }

 private:
  static constexpr uint32_t kBiasGap = 127 - 15;
};

/// The upper half of a float32.
struct bfloat16 {
  uint16_t bits;

  bfloat16() = default;

  ALLFOLD_HOST_DEVICE constexpr explicit bfloat16(float value) : bits(0) {
    const uint32_t wide = detail::floatToBits(value);
    const bool isNan = (wide & 0x7fffffff) > 0x7f800000;
    bits =
        static_cast<uint16_t>(isNan ? (wide >> 16) | 0x40 : detail::shiftRoundingToEven(wide, 16));
  }

  ALLFOLD_HOST_DEVICE constexpr explicit operator float() const {
    return detail::bitsToFloat(uint32_t{bits} << 16);
  }
};

}  // namespace allfold
