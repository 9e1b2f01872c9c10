// Scalar arithmetic for reducers, in host and CUDA device code. Nothing here traps or throws.
//
// Integers wrap. The 8- and 16-bit floats compute in float32 and round once. Complex numbers are
// std::complex, or in device code any type like it, such as cuda::std::complex.
//
// For the same bits on every CPU, compile with -ffp-contract=off.
#pragma once

#include <allfold/config.h>
#include <allfold/float8.h>
#include <allfold/half.h>
#include <allfold/index.h>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

namespace allfold::scalar {

template <typename T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

template <typename T>
concept Float = std::same_as<T, float> || std::same_as<T, double>;

template <typename T>
concept SmallFloat = std::same_as<T, float16> || std::same_as<T, bfloat16> ||
                     std::same_as<T, float8_e4m3fn> || std::same_as<T, float8_e5m2>;

template <typename T>
concept Real = Integer<T> || Float<T> || SmallFloat<T>;

/// A complex type that stores the real part first and then the imaginary part.
template <typename T>
concept Complex =
    Float<typename T::value_type> && sizeof(T) == 2 * sizeof(typename T::value_type) &&
    requires(const T& z) { z.imag(); };

template <typename T>
concept Number = Real<T> || Complex<T>;

#ifdef __CUDACC__
#pragma nv_exec_check_disable  // std::complex is for the host only, and that is where it is used.
#endif
template <Complex T>
ALLFOLD_HOST_DEVICE constexpr auto real(T z) {
  return z.real();
}

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <Complex T>
ALLFOLD_HOST_DEVICE constexpr auto imag(T z) {
  return z.imag();
}

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <Complex T>
ALLFOLD_HOST_DEVICE constexpr T makeComplex(typename T::value_type re, typename T::value_type im) {
  return T(re, im);
}

/// A complex number is NaN if either part is.
template <Number T>
ALLFOLD_HOST_DEVICE constexpr bool isNan(T x) {
  if constexpr (Complex<T>) {
    return isNan(scalar::real(x)) || isNan(scalar::imag(x));
  } else if constexpr (SmallFloat<T>) {
    return isNan(static_cast<float>(x));
  } else {
    return x != x;  // NOLINT(misc-redundant-expression)
  }
}

/// As ==, except that NaN equals NaN.
template <Number T>
ALLFOLD_HOST_DEVICE constexpr bool equalOrBothNan(T a, T b) {
  if (isNan(a) || isNan(b)) {
    return isNan(a) && isNan(b);
  }
  if constexpr (Complex<T>) {
    return scalar::real(a) == scalar::real(b) && scalar::imag(a) == scalar::imag(b);
  } else if constexpr (SmallFloat<T>) {
    return static_cast<float>(a) == static_cast<float>(b);
  } else {
    return a == b;
  }
}

// Complex numbers in lexicographic order: by real part, then by imaginary part. All four are false
// if any part is NaN.

template <Complex T>
ALLFOLD_HOST_DEVICE constexpr bool less(T a, T b) {
  return !isNan(a) && !isNan(b) &&
         (scalar::real(a) == scalar::real(b) ? scalar::imag(a) < scalar::imag(b)
                                             : scalar::real(a) < scalar::real(b));
}

template <Complex T>
ALLFOLD_HOST_DEVICE constexpr bool lessEqual(T a, T b) {
  return !isNan(a) && !isNan(b) && !less(b, a);
}

template <Complex T>
ALLFOLD_HOST_DEVICE constexpr bool greater(T a, T b) {
  return less(b, a);
}

template <Complex T>
ALLFOLD_HOST_DEVICE constexpr bool greaterEqual(T a, T b) {
  return lessEqual(b, a);
}

/// a * b. The complex product is the plain formula, without C's rescue of infinities.
template <Number T>
ALLFOLD_HOST_DEVICE T multiply(T a, T b) {
  if constexpr (Complex<T>) {
    return makeComplex<T>(
        multiply(scalar::real(a), scalar::real(b)) - multiply(scalar::imag(a), scalar::imag(b)),
        multiply(scalar::real(a), scalar::imag(b)) + multiply(scalar::imag(a), scalar::real(b)));
  } else if constexpr (SmallFloat<T>) {
    return T(multiply(static_cast<float>(a), static_cast<float>(b)));
  } else if constexpr (Integer<T>) {
    using Unsigned = std::make_unsigned_t<decltype(a * b)>;
    return static_cast<T>(static_cast<Unsigned>(+a) * static_cast<Unsigned>(+b));
#ifdef __CUDA_ARCH__
  } else if constexpr (sizeof(T) == 4) {  // These intrinsics are never fused into an FMA.
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
#else
  } else {
    return a * b;
#endif
  }
}

/// The absolute value. For the most negative integer it wraps, and returns that integer.
template <Real T>
ALLFOLD_HOST_DEVICE T abs(T x) {
  if constexpr (SmallFloat<T>) {
    x.bits = static_cast<decltype(x.bits)>(x.bits & ((1U << (8 * sizeof(T) - 1)) - 1));
    return x;
  } else if constexpr (Float<T>) {
    return std::fabs(x);
  } else {
    return detail::isNegative(x) ? multiply(x, static_cast<T>(-1)) : x;
  }
}

/// The modulus of z. It avoids intermediate overflow, and uses only operations that every machine
/// rounds alike.
template <Complex T>
ALLFOLD_HOST_DEVICE auto abs(T z) {
  const double x = std::fabs(scalar::real(z));
  const double y = std::fabs(scalar::imag(z));
  const double larger = x > y ? x : y;
  const double scale = larger > 0x1p500 ? 0x1p-600 : larger < 0x1p-500 ? 0x1p600 : 1;
  const double root = std::sqrt(multiply(x * scale, x * scale) + multiply(y * scale, y * scale));
  return static_cast<T::value_type>(x == HUGE_VAL || y == HUGE_VAL ? HUGE_VAL : root / scale);
}

template <Real T>
struct Division {
  T quotient;
  T remainder;
};

namespace internal {

template <Float T>
ALLFOLD_HOST_DEVICE Division<T> divmodFloats(T a, T b) {
  const T truncated = std::fmod(a, b);
  if (b == 0) {
    return {a / b, truncated};
  }
  const bool adjust = truncated != 0 && (truncated < 0) != (b < 0);
  const T remainder = adjust ? truncated + b : truncated == 0 ? std::copysign(T{0}, b) : truncated;
  // `near` is a whole number, apart from the rounding errors of the subtraction and the division.
  const T near = (a - truncated) / b - (adjust ? T{1} : T{0});
  const T below = std::floor(near);
  const T quotient = near - below > T{0.5} ? below + 1 : below;
  return {near == 0 ? std::copysign(T{0}, a / b) : quotient, remainder};
}

}  // namespace internal

/// As in Python: the quotient is rounded toward minus infinity, and the remainder has the sign of
/// the divisor. As in NumPy: an integer divided by 0 gives 0 and 0, the least one divided by -1
/// wraps with remainder 0, and a float divided by 0 gives a / b and NaN.
template <Real T>
ALLFOLD_HOST_DEVICE Division<T> divmod(T a, T b) {
  if constexpr (SmallFloat<T>) {
    const Division<float> wide = divmod(static_cast<float>(a), static_cast<float>(b));
    return {T(wide.quotient), T(wide.remainder)};
  } else if constexpr (Integer<T>) {
    if (b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1))) {
      return {multiply(a, b), 0};
    }
    const bool adjust = a % b != 0 && detail::isNegative(a) != detail::isNegative(b);
    return {static_cast<T>(a / b - (adjust ? 1 : 0)), static_cast<T>(a % b + (adjust ? b : 0))};
  } else {
    return internal::divmodFloats(a, b);
  }
}

template <Real T>
ALLFOLD_HOST_DEVICE T floorDivide(T a, T b) {
  return divmod(a, b).quotient;
}

template <Real T>
ALLFOLD_HOST_DEVICE T remainder(T a, T b) {
  return divmod(a, b).remainder;
}

/// a / b by Smith's method, on operands scaled so that only a result out of range overflows.
template <Complex T>
ALLFOLD_HOST_DEVICE T divide(T a, T b) {
  const auto scaleOf = [](T z) {
    const double larger = std::fmax(std::fabs(scalar::real(z)), std::fabs(scalar::imag(z)));
    return larger >= 0x1p1023 ? 0.5 : larger < 0x1p-900 ? 0x1p120 : 1;
  };
  // Swapping both operands' parts conjugates the quotient.
  const bool swap = std::fabs(scalar::real(b)) < std::fabs(scalar::imag(b));
  const double x = (swap ? scalar::imag(a) : scalar::real(a)) * scaleOf(a);
  const double y = (swap ? scalar::real(a) : scalar::imag(a)) * scaleOf(a);
  const double large = (swap ? scalar::imag(b) : scalar::real(b)) * scaleOf(b);
  const double small = (swap ? scalar::real(b) : scalar::imag(b)) * scaleOf(b);
  const double ratio = small == 0 ? small * std::copysign(1.0, large) : small / large;
  const double norm = large == 0 ? 0 : large + multiply(small, ratio);
  const auto part = [&](double numerator) {
    return static_cast<T::value_type>(numerator / norm * (scaleOf(b) / scaleOf(a)));
  };
  if (norm == 0) {
    return makeComplex<T>(part(x), part(y));
  }
  const double skew = multiply(x, ratio);
  return makeComplex<T>(part(x + multiply(y, ratio)), part(swap ? skew - y : y - skew));
}

/// Raises `base` to a whole power by repeated squaring. Anything to the power 0 is 1.
template <typename T, std::unsigned_integral Exponent>
  requires Integer<T> || Complex<T>
ALLFOLD_HOST_DEVICE T pow(T base, Exponent exponent) {
  if (exponent == 0) {
    if constexpr (Complex<T>) {
      return makeComplex<T>(1, 0);
    } else {
      return 1;
    }
  }
  // The result starts as a power of the base and not as 1, because 1 times a complex infinity is
  // NaN.
  for (; exponent % 2 == 0; exponent /= 2) {
    base = multiply(base, base);
  }
  T result = base;
  for (exponent /= 2; exponent > 0; exponent /= 2) {
    base = multiply(base, base);
    result = exponent % 2 == 1 ? multiply(result, base) : result;
  }
  return result;
}

/// Calls the platform's pow, whose last bit may differ between machines.
template <typename T>
  requires Float<T> || SmallFloat<T>
ALLFOLD_HOST_DEVICE T pow(T base, std::type_identity_t<T> exponent) {
  if constexpr (SmallFloat<T>) {
    return T(std::pow(static_cast<float>(base), static_cast<float>(exponent)));
  } else {
    return std::pow(base, exponent);
  }
}

/// Whole exponents from -99 to 99 use repeated multiplication, which is exact for small Gaussian
/// integers. Other exponents give the principal value. 0 to a power without a positive real part is
/// NaN, except that 0^0 is 1.
template <Complex T>
ALLFOLD_HOST_DEVICE T pow(T base, T exponent) {
  using Part = T::value_type;
  const double x = scalar::real(exponent);
  const double y = scalar::imag(exponent);
  if (scalar::real(base) == 0 && scalar::imag(base) == 0 && (x != 0 || y != 0)) {
    const Part part = x > 0 ? 0 : NAN;
    return makeComplex<T>(part, part);
  }
  if (y == 0 && std::fabs(x) < 100 && x == std::floor(x)) {
    const T power = scalar::pow(base, static_cast<unsigned>(std::fabs(x)));
    return x < 0 ? divide(makeComplex<T>(1, 0), power) : power;
  }
  const double length =
      std::log(std::hypot(double{scalar::real(base)}, double{scalar::imag(base)}));
  const double angle = std::atan2(double{scalar::imag(base)}, double{scalar::real(base)});
  const double size = std::exp(x * length - y * angle);
  const double turn = x * angle + y * length;
  return makeComplex<T>(static_cast<Part>(size * std::cos(turn)),
                        static_cast<Part>(turn == 0 ? turn : size * std::sin(turn)));
}

namespace internal {

/// Whether `a` sorts strictly before `b` in max and min: -0 is below +0 where all else is equal.
/// It means nothing if either is NaN.
template <Number T>
ALLFOLD_HOST_DEVICE bool precedes(T a, T b) {
  if constexpr (Complex<T>) {
    // A weighted sum of the comparisons replaces branches, so that loops over this function
    // vectorise.
    using Part = T::value_type;
    const auto order = [](Part x, Part y) { return (x < y ? Part{1} : 0) - (y < x ? Part{1} : 0); };
    const auto signs = [](T z) {
      return std::copysign(Part{2}, scalar::real(z)) + std::copysign(Part{1}, scalar::imag(z));
    };
    return 32 * order(scalar::real(a), scalar::real(b)) +
               8 * order(scalar::imag(a), scalar::imag(b)) >
           signs(a) - signs(b);
  } else if constexpr (SmallFloat<T>) {
    return precedes(static_cast<float>(a), static_cast<float>(b));
  } else if constexpr (Float<T>) {
    return a == b ? std::copysign(T{1}, a) < std::copysign(T{1}, b) : a < b;
  } else {
    return a < b;
  }
}

/// Returns the first operand that is NaN. If neither is, returns `b` if `better` is set, and
/// otherwise `a`.
template <Number T>
ALLFOLD_HOST_DEVICE T choose(T a, T b, bool better) {
  const bool second =
      (static_cast<int>(!isNan(a)) & (static_cast<int>(isNan(b)) | static_cast<int>(better))) != 0;
  if constexpr (Complex<T>) {
    return makeComplex<T>(second ? scalar::real(b) : scalar::real(a),
                          second ? scalar::imag(b) : scalar::imag(a));
  } else {
    return second ? b : a;
  }
}

}  // namespace internal

/// The maximum and minimum as Op::max and Op::min define them. If an operand is NaN, the result is
/// the first such operand.
template <Number T>
ALLFOLD_HOST_DEVICE T max(T a, T b) {
  return internal::choose(a, b, internal::precedes(a, b));
}

template <Number T>
ALLFOLD_HOST_DEVICE T min(T a, T b) {
  return internal::choose(a, b, internal::precedes(b, a));
}

}  // namespace allfold::scalar
