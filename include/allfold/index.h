// Index arithmetic for host and CUDA device code. Every class is trivially copyable.
//
// What is called an error here throws allfold::Error on the host. In device code it is a
// precondition, and breaking it traps.
#pragma once

#include <allfold/config.h>
#include <allfold/error.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace allfold {

inline constexpr size_t kCacheLineBytes = 64;

namespace detail {

__extension__ using Uint128 = unsigned __int128;
__extension__ using Int128 = __int128;

ALLFOLD_HOST_DEVICE constexpr void require(bool condition, [[maybe_unused]] const char* message) {
  if (!condition) {
#ifdef __CUDA_ARCH__
    __trap();
#else
    throw Error(ErrorCode::invalidArgument, message);
#endif
  }
}

template <std::integral T>
ALLFOLD_HOST_DEVICE constexpr bool isNegative([[maybe_unused]] T value) {
  if constexpr (std::is_signed_v<T>) {
    return value < 0;
  } else {
    return false;
  }
}

// std::bit_width is not callable from device code.
ALLFOLD_HOST_DEVICE constexpr int bitWidth(uint64_t value) {
  int width = 0;
  for (int step = 32; step > 0; step /= 2) {
    if ((value >> step) != 0) {
      value >>= step;
      width += step;
    }
  }
  return width + static_cast<int>(value);
}

}  // namespace detail

/// The smallest multiple of `multiple` that is not below `value`, in the type of `value`.
/// A multiple below 1 and a result that does not fit are errors.
template <std::integral T, std::integral M>
ALLFOLD_HOST_DEVICE constexpr T roundUp(T value, M multiple) {
  detail::require(multiple > 0, "roundUp: the multiple must be positive");
  const auto step = static_cast<uint64_t>(multiple);
  const auto bits = static_cast<uint64_t>(+value);
  const uint64_t gap = detail::isNegative(value) ? (0 - bits) % step : (step - bits % step) % step;
  constexpr uint64_t kMax = ~uint64_t{0} >> (64 - 8 * sizeof(T) + (std::is_signed_v<T> ? 1 : 0));
  detail::require(gap <= kMax - bits, "roundUp: the result overflows");
  return static_cast<T>(bits + gap);
}

/// The smallest k with 2^k >= value. A value below 1 is an error.
template <std::integral T>
ALLFOLD_HOST_DEVICE constexpr int log2ceil(T value) {
  detail::require(value > 0, "log2ceil: the value must be positive");
  return detail::bitWidth(static_cast<uint64_t>(value) - 1);
}

/// A 32- or 64-bit integer, signed or not.
template <typename T>
concept Index = std::integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

template <Index T>
struct Divmod {
  T quotient;
  T remainder;
};

/// Division by a fixed divisor, with a multiply and a shift. Exact for every
/// dividend. Signed division truncates; the minimum divided by -1 wraps, with remainder 0.
template <Index T>
class FastDivmod {
 public:
  ALLFOLD_HOST_DEVICE constexpr FastDivmod() : FastDivmod(1) {}

  /// Divisor 0 is an error.
  ALLFOLD_HOST_DEVICE constexpr explicit FastDivmod(T divisor) : divisor_(divisor) {
    detail::require(divisor != 0, "FastDivmod: the divisor is 0");
    if constexpr (std::is_signed_v<T>) {
      prepareSigned();
    } else {
      prepareUnsigned();
    }
  }

  ALLFOLD_HOST_DEVICE constexpr T divisor() const { return divisor_; }

  ALLFOLD_HOST_DEVICE constexpr Divmod<T> divmod(T dividend) const {
    if constexpr (std::is_unsigned_v<T>) {
      if (multiplier_ == 0) {
        return {dividend >> shift_, dividend & (divisor_ - 1)};
      }
    }
    const Unsigned quotient = divide(dividend);
    return {static_cast<T>(quotient), static_cast<T>(static_cast<Unsigned>(dividend) -
                                                     quotient * static_cast<Unsigned>(divisor_))};
  }

  ALLFOLD_HOST_DEVICE friend constexpr T operator/(T dividend, const FastDivmod& by) {
    return by.divmod(dividend).quotient;
  }

  ALLFOLD_HOST_DEVICE friend constexpr T operator%(T dividend, const FastDivmod& by) {
    return by.divmod(dividend).remainder;
  }

 private:
  using Unsigned = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<sizeof(T) == 4, uint64_t, detail::Uint128>;
  static constexpr int kBits = 8 * sizeof(T);

  // Robison's multiply-add: where the reciprocal rounded up is not exact enough, the reciprocal
  // rounded down is, if the dividend is first incremented.
  ALLFOLD_HOST_DEVICE constexpr void prepareUnsigned() {
    shift_ = detail::bitWidth(divisor_) - 1;
    const Unsigned power = Unsigned{1} << shift_;
    if (divisor_ == power) {
      return;
    }
    const auto down = static_cast<Unsigned>((Wide{power} << kBits) / divisor_);
    const bool upIsExact = static_cast<Unsigned>(down * divisor_ + divisor_) <= power;
    multiplier_ = upIsExact ? down + 1 : down;
    addend_ = upIsExact ? 0 : down;
  }

  // Granlund and Montgomery's method. For 64-bit values the multiplier needs a 65th bit, which
  // costs an extra addition, so half the multiplier is used where that is exact enough.
  ALLFOLD_HOST_DEVICE constexpr void prepareSigned() {
    const auto bits = static_cast<Unsigned>(divisor_);
    const Unsigned magnitude = divisor_ < 0 ? 0 - bits : bits;
    const int log = log2ceil(magnitude);
    if (magnitude == Unsigned{1} << log) {
      shift_ = log;
      addend_ = magnitude - 1;
      return;
    }
    const auto reciprocal = [&](int power) {
      return static_cast<Unsigned>((Wide{1} << power) / magnitude + 1);
    };
    if constexpr (kBits == 32) {
      multiplier_ = reciprocal(31 + log);
      shift_ = 31 + log;
    } else {
      const Unsigned half = reciprocal(62 + log);
      const bool halfIsExact = half * magnitude < Unsigned{1} << (log - 1);
      multiplier_ = halfIsExact ? half : reciprocal(63 + log);
      shift_ = halfIsExact ? log - 2 : log - 1;
    }
  }

  ALLFOLD_HOST_DEVICE constexpr Unsigned divide(T n) const {
    if constexpr (std::is_unsigned_v<T>) {
      const Wide product = Wide{multiplier_} * n + addend_;
      if constexpr (kBits == 32) {
        return static_cast<Unsigned>(product >> (kBits + shift_));
      } else {
        return static_cast<Unsigned>(product >> kBits) >> shift_;
      }
    } else {
      const Unsigned truncated = divideByMagnitude(n);
      if (divisor_ < 0) [[unlikely]] {
        return 0 - truncated;
      }
      return truncated;
    }
  }

  // Shifts round down, so a negative dividend is corrected toward zero.
  ALLFOLD_HOST_DEVICE constexpr Unsigned divideByMagnitude(T n) const {
    const auto bits = static_cast<Unsigned>(n);
    const auto sign = static_cast<Unsigned>(n >> (kBits - 1));
    if (multiplier_ == 0) {
      return static_cast<Unsigned>(static_cast<T>(bits + (sign & addend_)) >> shift_);
    }
    if constexpr (kBits == 32) {
      return static_cast<Unsigned>((int64_t{n} * int64_t{multiplier_}) >> shift_) - sign;
    } else {
      auto high = static_cast<Unsigned>((detail::Int128{n} * static_cast<T>(multiplier_)) >> kBits);
      if (static_cast<T>(multiplier_) < 0) {
        high += bits;
      }
      return static_cast<Unsigned>(static_cast<T>(high) >> shift_) - sign;
    }
  }

  T divisor_;
  Unsigned multiplier_ = 0;  // 0 for a power of two, which needs only a shift.
  Unsigned addend_ = 0;
  int shift_ = 0;
};

/// Tracks (a + k*x) / b and (a + k*x) % b as x counts up from 0, with no division per step. a + k*x
/// itself may exceed the range of T. A quotient that exceeds it wraps.
template <Index T>
class DivmodStepper {
 public:
  /// A negative a or k, and a b below 1, are errors.
  ALLFOLD_HOST_DEVICE constexpr DivmodStepper(T a, T k, const FastDivmod<T>& b)
      : value_(b.divmod(a)), step_(b.divmod(k)), divisor_(b.divisor()) {
    detail::require(!detail::isNegative(a) && !detail::isNegative(k) && divisor_ > 0,
                    "a stepper's start, step and divisors must not be negative");
  }
  ALLFOLD_HOST_DEVICE constexpr DivmodStepper(T a, T k, T b)
      : DivmodStepper(a, k, FastDivmod<T>(b)) {}

  ALLFOLD_HOST_DEVICE constexpr T quotient() const { return value_.quotient; }
  ALLFOLD_HOST_DEVICE constexpr T remainder() const { return value_.remainder; }

  ALLFOLD_HOST_DEVICE constexpr DivmodStepper& operator++() {
    advance(false);
    return *this;
  }

 private:
  template <Index>
  friend class DigitStepper;

  // Adds k, and 1 more if `extra`. Returns whether the remainder carried into the quotient.
  ALLFOLD_HOST_DEVICE constexpr bool advance(bool extra) {
    using Unsigned = std::make_unsigned_t<T>;
    const T add = step_.remainder + (extra ? 1 : 0);
    const T room = divisor_ - add;  // Compared first, because the sum could overflow.
    const bool carry = value_.remainder >= room;
    value_.remainder = carry ? value_.remainder - room : value_.remainder + add;
    value_.quotient = static_cast<T>(static_cast<Unsigned>(value_.quotient) +
                                     static_cast<Unsigned>(step_.quotient) + (carry ? 1 : 0));
    return carry;
  }

  Divmod<T> value_;
  Divmod<T> step_;
  T divisor_;
};

/// Tracks (a + k*x) / b % c, one coordinate of a flat index, as x counts up from 0.
template <Index T>
class DigitStepper {
 public:
  /// A negative a or k, and a b or c below 1, are errors.
  ALLFOLD_HOST_DEVICE constexpr DigitStepper(T a, T k, const FastDivmod<T>& b,
                                             const FastDivmod<T>& c)
      : low_(a, k, b), high_(a / b, k / b, c) {}
  ALLFOLD_HOST_DEVICE constexpr DigitStepper(T a, T k, T b, T c)
      : DigitStepper(a, k, FastDivmod<T>(b), FastDivmod<T>(c)) {}

  ALLFOLD_HOST_DEVICE constexpr T digit() const { return high_.remainder(); }

  ALLFOLD_HOST_DEVICE constexpr DigitStepper& operator++() {
    high_.advance(low_.advance(false));
    return *this;
  }

 private:
  DivmodStepper<T> low_;
  DivmodStepper<T> high_;
};

/// A range of elements.
struct Slice {
  size_t offset;
  size_t count;
};

/// Splits `count` elements into one contiguous, near-equal slice per rank. If every rank can have
/// whole cache lines, slices start on multiples of a line, so that ranks never write the same one.
class Partition {
 public:
  /// Fewer than 1 rank, and an element size of 0, are errors.
  ALLFOLD_HOST_DEVICE constexpr Partition(size_t count, int ranks, size_t elementSize)
      : count_(count), ranks_(static_cast<size_t>(ranks)) {
    detail::require(ranks > 0 && elementSize > 0,
                    "Partition: the rank count and the element size must be positive");
    while ((elementSize << unitLog_) % kCacheLineBytes != 0) {
      ++unitLog_;
    }
    if ((count >> unitLog_) < ranks_) {
      unitLog_ = 0;
    }
    const size_t units = count >> unitLog_;
    shortUnits_ = units / ranks_;
    longSlices_ = units % ranks_;
    byShort_ = FastDivmod<size_t>(shortUnits_ > 0 ? shortUnits_ : 1);
    byLong_ = FastDivmod<size_t>(longSlices_ > 0 ? shortUnits_ + 1 : 1);
  }

  /// A rank outside the partition is an error.
  ALLFOLD_HOST_DEVICE constexpr Slice slice(int rank) const {
    const auto index = static_cast<size_t>(rank);
    detail::require(index < ranks_, "Partition: no such rank");
    return {start(index), start(index + 1) - start(index)};
  }

  /// The rank whose slice holds `offset`. An offset beyond the count is an error.
  ALLFOLD_HOST_DEVICE constexpr int owner(size_t offset) const {
    detail::require(offset < count_, "Partition: the offset is beyond the count");
    const size_t unit = offset >> unitLog_;
    const size_t longUnits = longSlices_ * (shortUnits_ + 1);
    const size_t rank =
        unit < longUnits ? unit / byLong_ : longSlices_ + (unit - longUnits) / byShort_;
    // The last rank also owns the elements after the last whole unit.
    return static_cast<int>(rank < ranks_ ? rank : ranks_ - 1);
  }

 private:
  ALLFOLD_HOST_DEVICE constexpr size_t start(size_t rank) const {
    const size_t longBefore = rank < longSlices_ ? rank : longSlices_;
    return rank == ranks_ ? count_ : (rank * shortUnits_ + longBefore) << unitLog_;
  }

  size_t count_;
  size_t ranks_;
  int unitLog_ = 0;  // Slices are made of units of 2^unitLog_ elements.
  size_t shortUnits_ = 0;
  size_t longSlices_ = 0;  // The first longSlices_ slices have shortUnits_ + 1 units.
  FastDivmod<size_t> byShort_;
  FastDivmod<size_t> byLong_;
};

}  // namespace allfold
