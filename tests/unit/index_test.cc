#include <allfold/index.h>

#include <bit>
#include <limits>
#include <random>

#include "support/errors.h"

namespace allfold::test {
namespace {

using detail::Int128;

static_assert(roundUp(13, 8) == 16 && log2ceil(5) == 3);
static_assert(FastDivmod<int64_t>(-7).divmod(23).quotient == -3 &&
              23U % FastDivmod<uint32_t>(7) == 2);
static_assert((++DivmodStepper<int>(3, 5, 4)).quotient() == 2);
static_assert((++DigitStepper<int>(3, 9, 4, 2)).digit() == 1);
static_assert(Partition(100, 3, 4).owner(99) == 2);
static_assert(std::is_trivially_copyable_v<FastDivmod<int64_t>> &&
              std::is_trivially_copyable_v<DivmodStepper<uint32_t>> &&
              std::is_trivially_copyable_v<DigitStepper<uint64_t>> &&
              std::is_trivially_copyable_v<Partition>);

TEST(RoundUp, MatchesCountingForEveryByte) {
  for (int value = -128; value < 128; ++value) {
    for (int multiple = 1; multiple < 300; ++multiple) {
      int expected = value;
      while (expected % multiple != 0) {
        ++expected;
      }
      const auto round = [&] { return roundUp(static_cast<int8_t>(value), multiple); };
      ASSERT_TRUE(expected > 127 ? refuses({"overflows"}, round) : round() == expected)
          << value << " to " << multiple;
    }
  }
}

TEST(RoundUp, Extremes) {
  EXPECT_EQ(roundUp(UINT64_MAX - 1, 5), UINT64_MAX);
  EXPECT_EQ(roundUp(INT64_MIN, 2), INT64_MIN);
  EXPECT_EQ(roundUp(INT64_MIN, UINT64_MAX), 0);
  EXPECT_TRUE(refuses({"overflows"}, [] { roundUp(UINT64_MAX, 2); }));
  EXPECT_TRUE(refuses({"multiple"}, [] { roundUp(1, 0); }));
  EXPECT_TRUE(refuses({"multiple"}, [] { roundUp(1U, -4); }));
}

TEST(Log2ceil, AroundEveryPower) {
  EXPECT_EQ(log2ceil(1), 0);
  for (int power = 2; power < 64; ++power) {
    const uint64_t value = uint64_t{1} << power;
    EXPECT_EQ(log2ceil(value - 1), power);
    EXPECT_EQ(log2ceil(value), power);
    EXPECT_EQ(log2ceil(value + 1), power + 1);
  }
  EXPECT_TRUE(refuses({"positive"}, [] { log2ceil(0); }));
  EXPECT_TRUE(refuses({"positive"}, [] { log2ceil(-1); }));
}

template <typename T>
class Indices : public testing::Test {
 protected:
  static constexpr T kMin = std::numeric_limits<T>::min();
  static constexpr T kMax = std::numeric_limits<T>::max();

  /// Of any width, so that small values are as likely as large ones.
  T any() {
    const auto value = static_cast<T>(random_());
    return value >> (random_() % (8 * sizeof(T)));
  }
  T positive() { return std::max<T>(any() & kMax, 1); }

 private:
  std::mt19937_64 random_{1};
};
using IndexTypes = testing::Types<uint32_t, int32_t, uint64_t, int64_t>;
TYPED_TEST_SUITE(Indices, IndexTypes, );

TYPED_TEST(Indices, FastDivmodMatchesWideDivision) {
  using T = TypeParam;
  std::vector<T> divisors;
  for (Int128 offset = -3; offset <= 3; ++offset) {
    for (size_t power = 0; power <= 8 * sizeof(T); ++power) {
      divisors.push_back(static_cast<T>((Int128{1} << power) + offset));
      divisors.push_back(static_cast<T>(offset - (Int128{1} << power)));
    }
  }
  for (int i = 0; i < 100'000; ++i) {
    divisors.push_back(i < 4000 ? static_cast<T>(i - 2000) : this->any());
  }
  std::erase(divisors, 0);
  for (const T divisor : divisors) {
    const FastDivmod<T> fast(divisor);
    ASSERT_EQ(fast.divisor(), divisor);
    // A multiplier that is too coarse fails first beside the outermost multiples.
    for (const Int128 near :
         {Int128{0}, Int128{divisor}, Int128{this->any()}, Int128{this->kMax},
          Int128{this->kMax} / divisor * divisor, Int128{this->kMin} / divisor * divisor}) {
      for (const int offset : {-1, 0, 1}) {
        const auto n = static_cast<T>(near + offset);
        const auto [quotient, remainder] = fast.divmod(n);
        ASSERT_EQ(quotient, static_cast<T>(Int128{n} / divisor)) << n << " / " << divisor;
        ASSERT_EQ(remainder, static_cast<T>(Int128{n} % divisor)) << n << " % " << divisor;
        ASSERT_TRUE(n / fast == quotient && n % fast == remainder);
      }
    }
  }
}

TYPED_TEST(Indices, DivisorZeroIsAnError) {
  EXPECT_TRUE(refuses({"divisor is 0"}, [] { return FastDivmod<TypeParam>(0); }));
  EXPECT_TRUE(refuses({"divisor is 0"}, [] { return DivmodStepper<TypeParam>(1, 1, 0); }));
  EXPECT_TRUE(refuses({"divisor is 0"}, [] { return DigitStepper<TypeParam>(1, 1, 1, 0); }));
}

TYPED_TEST(Indices, SteppersMatchTheirFormulas) {
  using T = TypeParam;
  for (int trial = 0; trial < 5000; ++trial) {
    const T a = this->positive() - 1;
    const T k = trial % 7 == 0 ? this->kMax : this->positive() - 1;
    const T b = trial % 11 == 0 ? this->kMax : this->positive();
    const T c = trial % 13 == 0 ? this->kMax : this->positive();
    DivmodStepper<T> stepper(a, k, b);
    DigitStepper<T> digits(a, k, b, c);
    for (int x = 0; x < 50; ++x, ++stepper, ++digits) {
      const Int128 value = a + Int128{k} * x;
      ASSERT_EQ(stepper.quotient(), static_cast<T>(value / b));
      ASSERT_EQ(stepper.remainder(), static_cast<T>(value % b));
      ASSERT_EQ(digits.digit(), static_cast<T>(value / b % c));
    }
  }
}

TEST(FastDivmod, TheMinimumByMinusOneWraps) {
  EXPECT_EQ(INT32_MIN / FastDivmod<int32_t>(-1), INT32_MIN);
  EXPECT_EQ(INT64_MIN / FastDivmod<int64_t>(-1), INT64_MIN);
  EXPECT_EQ(INT64_MIN % FastDivmod<int64_t>(-1), 0);
}

TEST(Steppers, RefuseNegativeArguments) {
  EXPECT_TRUE(refuses({"negative"}, [] { return DivmodStepper<int>(-1, 1, 1); }));
  EXPECT_TRUE(refuses({"negative"}, [] { return DigitStepper<int>(1, 1, 1, -2); }));
}

TEST(Partition, SlicesTileTheBufferEvenlyOnCacheLines) {
  for (const size_t elementSize : {1, 2, 4, 12, 64, 100}) {
    const size_t unit = kCacheLineBytes >> std::min(std::countr_zero(elementSize), 6);
    for (int ranks = 1; ranks <= 9; ++ranks) {
      for (size_t count = 0; count < 700; ++count) {
        const Partition parts(count, ranks, elementSize);
        const bool aligned = count >= unit * static_cast<size_t>(ranks);
        size_t end = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const Slice slice = parts.slice(rank);
          ASSERT_EQ(slice.offset, end);
          ASSERT_TRUE(!aligned || slice.offset * elementSize % kCacheLineBytes == 0);
          ASSERT_NEAR(static_cast<double>(slice.count), static_cast<double>(count) / ranks,
                      aligned ? static_cast<double>(unit) : 1);
          for (; end < slice.offset + slice.count; ++end) {
            ASSERT_EQ(parts.owner(end), rank);
          }
        }
        ASSERT_EQ(end, count);
      }
    }
  }
}

TEST(Partition, HugeCountsAndErrors) {
  const Partition parts(SIZE_MAX, 7, 1);
  EXPECT_EQ(parts.slice(6).offset + parts.slice(6).count, SIZE_MAX);
  EXPECT_EQ(parts.owner(parts.slice(3).offset - 1), 2);
  EXPECT_TRUE(refuses({"rank"}, [&] { parts.slice(7); }));
  EXPECT_TRUE(refuses({"offset"}, [&] { parts.owner(SIZE_MAX); }));
  EXPECT_TRUE(refuses({"positive"}, [] { return Partition(1, 0, 4); }));
}

}  // namespace
}  // namespace allfold::test
