// Small floating-point formats, from their definition in real numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace allfold::test {

struct Minifloat {
  int exponentBits;
  int fractionBits;
  bool saturates = false;  // Then there is no infinity, and one NaN of each sign.

  int bias() const { return (1 << (exponentBits - 1)) - 1; }
  uint32_t signBit() const { return 1U << (exponentBits + fractionBits); }
  uint32_t infinity() const { return signBit() - (1U << fractionBits); }

  double decode(uint32_t bits) const {
    const uint32_t magnitude = bits % signBit();
    const auto exponent = static_cast<int>(magnitude >> fractionBits);
    const uint32_t one = 1U << fractionBits;
    double value = (exponent == 0 ? magnitude : one + magnitude % one) *
                   powerOfTwo(std::max(exponent, 1) - bias() - fractionBits);
    if (magnitude >= (saturates ? signBit() - 1 : infinity())) {
      value = magnitude == infinity() ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
    }
    return bits >= signBit() ? -value : value;
  }

  /// To nearest, ties to even.
  uint32_t encode(double value) const {
    if (std::isnan(value)) {
      return signBit() - 1;
    }
    const double magnitude = std::min(std::abs(value), powerOfTwo(bias() + 2));
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, 1 - bias());
    const auto steps =
        static_cast<uint32_t>(std::rint(magnitude * powerOfTwo(fractionBits - exponent)));
    const uint32_t bits = (static_cast<uint32_t>(exponent + bias() - 1) << fractionBits) + steps;
    return std::min(bits, saturates ? signBit() - 2 : infinity()) +
           (std::signbit(value) ? signBit() : 0);
  }

  // std::ldexp would take most of the time of the exhaustive tests.
  static double powerOfTwo(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }
};

inline constexpr Minifloat kFloat16{5, 10};
inline constexpr Minifloat kBfloat16{8, 7};
inline constexpr Minifloat kE4m3fn{4, 3, true};
inline constexpr Minifloat kE5m2{5, 2};

}  // namespace allfold::test
