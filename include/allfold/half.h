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

/// Rounds a float to a format with fewer exponent bits, and returns that format's bits. Magnitudes
/// above `limit`, including infinity, become `limit`.
template <uint32_t kExponentBits, uint32_t kFractionBits>
ALLFOLD_HOST_DEVICE constexpr uint32_t narrowBits(float value, uint32_t limit, uint32_t nan) {
  constexpr uint32_t kBiasGap = 128 - (1U << (kExponentBits - 1));
  constexpr uint32_t kLost = 23 - kFractionBits;
  const uint32_t wide = floatToBits(value);
  const uint32_t magnitude = wide & 0x7fffffff;
  const uint32_t exponent = magnitude >> 23;
  uint32_t narrow = 0;
  if (exponent > kBiasGap) {  // A carry out of the fraction raises the exponent.
    narrow = shiftRoundingToEven(magnitude - (kBiasGap << 23), kLost);
  } else if (exponent + kFractionBits >= kBiasGap) {
    narrow =
        shiftRoundingToEven((magnitude & 0x7fffff) | 0x800000, kLost + 1 + kBiasGap - exponent);
  }
  narrow = magnitude > 0x7f800000 ? nan : narrow < limit ? narrow : limit;
  return (wide >> 31 << (kExponentBits + kFractionBits)) | narrow;
}

/// Converts the bits of a narrower format to a float. Magnitudes from `firstSpecial` on are not
/// finite, and have the bits of `special` ORed into the result.
template <uint32_t kExponentBits, uint32_t kFractionBits>
ALLFOLD_HOST_DEVICE constexpr float widenBits(uint32_t bits, uint32_t firstSpecial,
                                              uint32_t special) {
  constexpr uint32_t kBiasGap = 128 - (1U << (kExponentBits - 1));
  constexpr uint32_t kSign = kExponentBits + kFractionBits;
  const uint32_t magnitude = bits & ((1U << kSign) - 1);
  uint32_t wide = magnitude << (23 - kFractionBits);
  if (magnitude >= firstSpecial) {
    wide |= special;
  } else if (magnitude >= 1U << kFractionBits) {
    wide += kBiasGap << 23;
  } else if (magnitude != 0) {  // Exact: a small integer, scaled by a power of two.
    wide = floatToBits(static_cast<float>(magnitude)) - ((126 - kBiasGap + kFractionBits) << 23);
  }
  return bitsToFloat((bits >> kSign << 31) | wide);
}

}  // namespace detail

/// IEEE 754 binary16.
struct float16 {
  uint16_t bits;

  float16() = default;

  ALLFOLD_HOST_DEVICE constexpr explicit float16(float value)
      : bits(static_cast<uint16_t>(detail::narrowBits<5, 10>(value, 0x7c00, 0x7e00))) {}

  ALLFOLD_HOST_DEVICE constexpr explicit operator float() const {
    return detail::widenBits<5, 10>(bits, 0x7c00, 0x7f800000);
  }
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
