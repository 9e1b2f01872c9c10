// Every built-in reduction as scalar load, combine and finish steps, for host and device code. The
// CUDA kernels use all three steps. The CPU takes its load and finish steps from here, and combines
// with the SIMD forms in ops-inl.h.
#pragma once

#include <allfold/scalar.h>
#include <allfold/types.h>

#include <type_traits>

namespace allfold::detail {

/// Replaces std::complex, because GCC does not vectorise loops over that, and device code cannot
/// call its members.
template <typename T>
struct PlainComplex {
  using value_type = T;
  T re;
  T im;

  ALLFOLD_HOST_DEVICE T real() const { return re; }
  ALLFOLD_HOST_DEVICE T imag() const { return im; }
};

/// Converts a small float to float, exactly.
template <scalar::SmallFloat T>
ALLFOLD_HOST_DEVICE float widen(T x) {
  if constexpr (std::same_as<T, float8_e5m2>) {
    return widen(__builtin_bit_cast(float16, static_cast<uint16_t>(x.bits << 8)));
  } else if constexpr (std::same_as<T, float8_e4m3fn>) {
    // Moved into a float16, the bits give 1/256 of the value, because the exponent biases differ by
    // 8.
    const auto half = static_cast<uint16_t>((x.bits & 0x80) << 8 | (x.bits & 0x7f) << 7);
    return (x.bits & 0x7f) == 0x7f ? bitsToFloat(0x7fc00000)
                                   : widen(__builtin_bit_cast(float16, half)) * 256;
#ifdef __CUDA_ARCH__
  } else if constexpr (std::same_as<T, float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
#endif
  } else {
    return static_cast<float>(x);
  }
}

/// Converts a float to a small float, rounding to nearest-even.
template <scalar::SmallFloat T>
ALLFOLD_HOST_DEVICE T narrow(float x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 2) {
    T result;
    if constexpr (std::same_as<T, float16>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    } else {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    }
    return result;
  } else
#endif
    return T(x);
}

template <Op kOp>
inline constexpr bool kIsLogical =
    kOp == Op::logicalAnd || kOp == Op::logicalOr || kOp == Op::logicalXor;

template <Op kOp>
inline constexpr bool kIsMagnitude = kOp == Op::maxAbs || kOp == Op::norm1 || kOp == Op::norm2;

/// On bool, every operation is one of the logical ones on its byte.
constexpr Op logicalFormOf(Op op) {
  using enum Op;
  return op == bitXor || op == logicalXor                                 ? logicalXor
         : op == product || op == min || op == bitAnd || op == logicalAnd ? logicalAnd
                                                                          : logicalOr;
}

/// Divides `total` and rounds toward minus infinity. `divide` divides a uint64_t by n, and a
/// negative total is computed as ~(~total / n).
template <typename Wide, typename Divide>
ALLFOLD_HOST_DEVICE uint64_t divideDown(Wide total, const Divide& divide) {
  const uint64_t sign = isNegative(total) ? ~uint64_t{0} : 0;
  return divide(static_cast<uint64_t>(total) ^ sign) ^ sign;
}

/// Returns the square root, rounded to odd. Rounding that again to a small float gives the same
/// result as rounding the true root once.
ALLFOLD_HOST_DEVICE inline float rootForRounding(float total) {
  constexpr uint64_t kLost = (uint64_t{1} << 29) - 1;
  const auto bits = __builtin_bit_cast(uint64_t, std::sqrt(double{total}));
  return static_cast<float>(__builtin_bit_cast(double, (bits | ((bits & kLost) + kLost)) & ~kLost));
}

template <typename T, Op kOp>
constexpr auto accumulatorOf() {
  if constexpr (scalar::SmallFloat<T>) {
    return float{};
  } else if constexpr (scalar::Integer<T>) {
    if constexpr (kOp == Op::avg) {
      return uint64_t{};
    } else if constexpr (kOp == Op::max || kOp == Op::min) {
      return T{};
    } else {  // Unsigned, so that it wraps and can hold the magnitude of the least value.
      return std::make_unsigned_t<T>{};
    }
  } else if constexpr (kOp == Op::norm2 || (scalar::Complex<T> && kIsMagnitude<kOp>)) {
    return double{};  // The square of a float32 cannot overflow a double.
  } else {
    return T{};
  }
}

/// The steps of operation kOp on T, which is an integer, a float or a PlainComplex that supports
/// the operation.
template <typename T, Op kOp>
struct Definition {
  using Accumulator = decltype(accumulatorOf<T, kOp>());
  using A = Accumulator;

  ALLFOLD_HOST_DEVICE static A load(T x) {
    if constexpr (scalar::SmallFloat<T>) {
      const float wide = widen(x);
      using Single = Definition<float, kIsMagnitude<kOp> ? Op::norm1 : Op::sum>;
      return kOp == Op::norm2 ? scalar::multiply(wide, wide) : Single::load(wide);
    } else if constexpr (kIsLogical<kOp>) {
      return x != 0 ? 1 : 0;
    } else if constexpr (kOp == Op::norm2 && scalar::Complex<T>) {
      return Definition<double, kOp>::load(x.re) + Definition<double, kOp>::load(x.im);
    } else if constexpr (kOp == Op::norm2) {
      return scalar::multiply(double{x}, double{x});
    } else if constexpr (kIsMagnitude<kOp> && scalar::Complex<T>) {
      return scalar::abs(PlainComplex<double>{x.re, x.im});
    } else if constexpr (kIsMagnitude<kOp>) {
      return static_cast<A>(scalar::abs(x));
    } else {
      return static_cast<A>(x);  // NOLINT(bugprone-signed-char-misuse): it is a number.
    }
  }

  /// A rank's factor in a scaled sum, in the type that it multiplies.
  static auto factorOf(double factor) {
    if constexpr (scalar::Integer<T>) {
      return static_cast<A>(static_cast<int64_t>(factor));
    } else if constexpr (scalar::Complex<T>) {
      return static_cast<T::value_type>(factor);
    } else {
      return static_cast<A>(factor);
    }
  }

  template <typename Factor>
  ALLFOLD_HOST_DEVICE static A scale(A x, Factor by) {
    if constexpr (scalar::Complex<A>) {
      return {scalar::multiply(x.re, by), scalar::multiply(x.im, by)};
    } else {
      return scalar::multiply(x, by);
    }
  }

  ALLFOLD_HOST_DEVICE static A combine(A a, A b) {
    if constexpr (kOp == Op::product) {
      return scalar::multiply(a, b);
    } else if constexpr (kOp == Op::max || kOp == Op::maxAbs) {
      return scalar::max(a, b);
    } else if constexpr (kOp == Op::min) {
      return scalar::min(a, b);
    } else if constexpr (kOp == Op::bitAnd || kOp == Op::logicalAnd) {
      return static_cast<A>(a & b);
    } else if constexpr (kOp == Op::bitOr || kOp == Op::logicalOr) {
      return static_cast<A>(a | b);
    } else if constexpr (kOp == Op::bitXor || kOp == Op::logicalXor) {
      return static_cast<A>(a ^ b);
    } else if constexpr (scalar::Complex<A>) {
      return {a.re + b.re, a.im + b.im};
    } else {
      return static_cast<A>(a + b);
    }
  }

  /// The step that Op::avg takes before finish().
  ALLFOLD_HOST_DEVICE static A divide(A total, const FastDivmod<uint64_t>& ranks) {
    if constexpr (scalar::Integer<T>) {
      using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
      return divideDown(static_cast<Wide>(total), [&](uint64_t x) { return x / ranks; });
    } else if constexpr (scalar::Complex<T>) {
      using Part = Definition<typename T::value_type, kOp>;
      return {Part::divide(total.re, ranks), Part::divide(total.im, ranks)};
    } else {
      return total / static_cast<A>(ranks.divisor());
    }
  }

  ALLFOLD_HOST_DEVICE static T finish(A total) {
    if constexpr (scalar::SmallFloat<T>) {
      return narrow<T>(kOp == Op::norm2 ? rootForRounding(total) : total);
    } else if constexpr (scalar::Complex<T> && kIsMagnitude<kOp>) {
      return {static_cast<T::value_type>(kOp == Op::norm2 ? std::sqrt(total) : total), 0};
    } else if constexpr (kOp == Op::norm2) {
      return static_cast<T>(std::sqrt(total));
    } else {
      return static_cast<T>(total);
    }
  }
};

}  // namespace allfold::detail
