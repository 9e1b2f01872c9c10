// ExactSum as a long fixed-point number. All of it is integer arithmetic, so the caller's
// floating-point modes have no effect.
#include <allfold/exact.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

namespace allfold {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr int kDigitBits = 32;
constexpr uint64_t kDigitMask = 0xffff'ffff;
constexpr int kLeastExponent = -1074;
constexpr int kUnitBit = -2 * kLeastExponent;

// Carries are propagated after this many additions. The limit leaves enough room in the digits to
// merge two sums that have both reached it.
constexpr uint32_t kMostLoad = 1 << 29;

enum Seen : uint8_t {
  negativeZero = 1,
  otherTerm = 2,
  plusInfinity = 4,
  minusInfinity = 8,
  notANumber = plusInfinity | minusInfinity,
};

/// A double as significand * 2^exponent.
struct Parts {
  explicit Parts(double value) {
    constexpr uint64_t kHiddenBit = uint64_t{1} << 52;
    const auto bits = std::bit_cast<uint64_t>(value);
    const auto field = static_cast<int>(bits >> 52 & 0x7ff);
    significand = (bits & (kHiddenBit - 1)) | (field > 0 ? kHiddenBit : 0);
    exponent = std::max(field, 1) - 1 + kLeastExponent;
    negative = bits >> 63 != 0;
    finite = field != 0x7ff;
    isNan = !finite && significand != kHiddenBit;
  }

  uint64_t significand;
  int exponent;
  bool negative;
  bool finite;
  bool isNan;
};

uint32_t kindOfInfinite(bool isNan, bool negative) {
  return otherTerm | (isNan ? notANumber : negative ? minusInfinity : plusInfinity);
}

[[gnu::always_inline]] inline void addToDigits(uint64_t* digits, uint64_t magnitude, bool negative,
                                               int exponent) {
  const auto position = static_cast<unsigned>(exponent + kUnitBit);
  const unsigned shift = position % kDigitBits;
  const uint64_t upper = magnitude >> (kDigitBits - shift);
  const uint64_t sign = 1 - 2 * uint64_t{negative};  // A branch would be unpredictable.
  uint64_t* digit = digits + position / kDigitBits;
  digit[0] += sign * (magnitude << shift & kDigitMask);
  digit[1] += sign * (upper & kDigitMask);
  digit[2] += sign * (upper >> kDigitBits);
}

// addTerm() and addProductOf() return the Seen flags of the term that they add.

[[gnu::always_inline]] inline uint32_t addTerm(uint64_t* digits, const Parts& x) {
  if (!x.finite) [[unlikely]] {
    return kindOfInfinite(x.isNan, x.negative);
  }
  if (x.significand == 0) {
    return x.negative ? negativeZero : otherTerm;
  }
  addToDigits(digits, x.significand, x.negative, x.exponent);
  return otherTerm;
}

[[gnu::always_inline]] inline uint32_t addProductOf(uint64_t* digits, const Parts& x,
                                                    const Parts& y) {
  const Wide product = Wide{x.significand} * y.significand;
  const bool negative = x.negative != y.negative;
  if (!x.finite || !y.finite) [[unlikely]] {
    return kindOfInfinite(x.isNan || y.isNan || product == 0, negative);
  }
  if (product == 0) {
    return negative ? negativeZero : otherTerm;
  }
  addToDigits(digits, static_cast<uint64_t>(product), negative, x.exponent + y.exponent);
  addToDigits(digits, static_cast<uint64_t>(product >> 64), negative, x.exponent + y.exponent + 64);
  return otherTerm;
}

/// Propagates the carries. Afterwards each digit holds 32 bits, except for the last, which holds
/// the sign and all higher bits.
void carry(std::span<uint64_t> digits) {
  int64_t carried = 0;
  for (uint64_t& digit : digits.first(digits.size() - 1)) {
    carried += static_cast<int64_t>(digit);
    digit = static_cast<uint64_t>(carried) & kDigitMask;
    carried >>= kDigitBits;
  }
  digits.back() += static_cast<uint64_t>(carried);
}

/// The bits of the nearest T to a positive number whose highest digit is digits[top].
template <typename T>
uint64_t nearest(std::span<const uint64_t> digits, size_t top) {
  using Limits = std::numeric_limits<T>;
  constexpr int kLeastBit = kUnitBit + Limits::min_exponent - Limits::digits;
  const int end = static_cast<int>(top * kDigitBits + std::bit_width(digits[top]));
  if (end > kUnitBit + Limits::max_exponent) {
    return uint64_t{2 * Limits::max_exponent - 1} << (Limits::digits - 1);
  }
  const int last = std::max(end - Limits::digits, kLeastBit);
  const auto index = static_cast<size_t>((last - 1) / kDigitBits);
  const int shift = (last - 1) % kDigitBits;
  const Wide window =
      Wide{digits[index + 2]} << 2 * kDigitBits | digits[index + 1] << kDigitBits | digits[index];
  const auto kept = static_cast<uint64_t>(window >> shift);  // Includes the rounding bit.
  const bool more = (digits[index] & ((uint64_t{1} << shift) - 1)) != 0 ||
                    std::ranges::any_of(digits.first(index), std::identity());
  const uint64_t significand = (kept >> 1) + ((kept & 1) != 0 && (more || (kept & 2) != 0) ? 1 : 0);
  // The hidden bit, and a carry out of rounding, add to the exponent.
  return (static_cast<uint64_t>(last - kLeastBit) << (Limits::digits - 1)) + significand;
}

template <typename T, typename Bits, size_t kDigits>
T rounded(std::array<uint64_t, kDigits> digits, uint32_t seen) {
  using Limits = std::numeric_limits<T>;
  if (const uint32_t infinite = seen & notANumber; infinite != 0) {
    return infinite == notANumber     ? Limits::quiet_NaN()
           : infinite == plusInfinity ? Limits::infinity()
                                      : -Limits::infinity();
  }
  // Most sums use a few digits, and carrying through all would take longer than an allreduce.
  const auto inUse = [&] {
    auto* const first = std::find_if(digits.begin(), digits.end(), std::identity());
    auto* const last = std::find_if(digits.rbegin(), digits.rend(), std::identity()).base();
    return std::span(std::min(first, last), last);
  };
  std::span<uint64_t> used = inUse();
  bool negative = seen == negativeZero;
  if (!used.empty()) {
    used = {used.data(), used.size() + (&used.back() != &digits.back() ? 1 : 0)};
    carry(used);
    negative = static_cast<int64_t>(used.back()) < 0;
    if (negative) {
      std::ranges::transform(used, used.begin(), std::negate());
      carry(used);
    }
  }
  while (!used.empty() && used.back() == 0) {
    used = used.first(used.size() - 1);
  }
  const uint64_t magnitude =
      used.empty() ? 0 : nearest<T>(digits, static_cast<size_t>(&used.back() - digits.data()));
  return std::bit_cast<T>(static_cast<Bits>(magnitude | uint64_t{negative} << (8 * sizeof(T) - 1)));
}

}  // namespace

void ExactSum::addScaled(uint64_t magnitude, bool negative, int exponent) noexcept {
  addToDigits(digits_.data(), magnitude, negative, exponent);
  addLoad(1);
}

// Adds up to a block of terms one by one: x[i], or x[i] * y[i] if `y` is not null.
void ExactSum::addSingly(const double* x, const double* y, size_t count) noexcept {
  uint32_t seen = seen_;
  for (size_t i = 0; i < count; ++i) {
    seen |= y == nullptr ? addTerm(digits_.data(), Parts(x[i]))
                         : addProductOf(digits_.data(), Parts(x[i]), Parts(y[i]));
  }
  seen_ = seen;
  addLoad(2 * count);
}

void ExactSum::addLoad(size_t additions) noexcept {
  load_ += static_cast<uint32_t>(additions);
  if (load_ >= kMostLoad) [[unlikely]] {
    carry(digits_);
    load_ = 1;
  }
}

void ExactSum::add(double term) noexcept {
  addSingly(&term, nullptr, 1);
}

void ExactSum::addProduct(double x, double y) noexcept {
  addSingly(&x, &y, 1);
}

void ExactSum::merge(const ExactSum& other) noexcept {
  std::ranges::transform(digits_, other.digits_, digits_.begin(), std::plus());
  seen_ |= other.seen_;
  addLoad(other.load_);
}

bool ExactSum::hasOnlyNegativeZeros() const noexcept {
  return (seen_ & otherTerm) == 0;
}

float ExactSum::roundToFloat() const noexcept {
  return rounded<float, uint32_t>(digits_, seen_);
}

double ExactSum::roundToDouble() const noexcept {
  return rounded<double, uint64_t>(digits_, seen_);
}

}  // namespace allfold
