#include <allfold/exact.h>

#include <cfenv>
#include <cmath>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "support/errors.h"
#include "support/exact_reference.h"
#include "support/reducers_fixture.h"

namespace allfold::test {
namespace {

constexpr double kMax = std::numeric_limits<double>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
ExactSum sumOf(const std::vector<T>& x, const std::vector<T>& y) {
  ExactSum sum;
  y.empty() ? sum.add(x.data(), x.size()) : sum.addProducts(x.data(), y.data(), x.size());
  return sum;
}

/// Also takes the terms away again one by one, which shows a bit that rounding would hide.
template <typename T>
void expectExact(const std::vector<T>& x, const std::vector<T>& y = {}) {
  ExactSum sum = sumOf(x, y);
  const auto expected = exactReference<double>(x, y);
  EXPECT_TRUE(sameNumber(sum.round(), expected));
  EXPECT_TRUE(sameNumber(sum.round<float>(), exactReference<float>(x, y)));
  bool finite = true;
  for (size_t i = 0; i < x.size(); ++i) {
    y.empty() ? sum.add(-x[i]) : sum.addProduct(-x[i], y[i]);
    finite = finite && std::isfinite(x[i]) && (y.empty() || std::isfinite(y[i]));
  }
  for (int doubling = 0; doubling < 1100; ++doubling) {
    sum.merge(sum);
  }
  EXPECT_TRUE(sameNumber(sum.round(), finite ? 0 : kNan));
}

TEST_F(Reducers, ExactSumsEqualMpfrs) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const size_t count = seed < 40 ? seed : seed * 53;
    expectExact(hardTerms<double>(count, seed));
    expectExact(hardTerms<float>(count, seed));
    expectExact(hardTerms<double>(count, seed), hardTerms<double>(count, seed * 3));
    expectExact(hardTerms<float>(count, seed), hardTerms<float>(count, seed * 3));
  }
  expectExact(hardTerms<double>(200'000, 9));
}

TEST_F(Reducers, ExactSumsAtTheEdges) {
  const std::vector<std::vector<double>> cases{{1, 0x1p-53},
                                               {1, 0x1p-53, 0x1p-1074},
                                               {1 + 0x1p-52, 0x1p-53},
                                               {-1, 0x1p-54, 0x1p-1074},
                                               {1, 0x1p-24, 0x1p-80},
                                               {kMax, kMax, -kMax},
                                               {kMax, 0x1p970},
                                               {kMax, 0x1p970, -0x1p-1074},
                                               {0x1.fffffep127, 0x1p103},
                                               {0x1p-150},
                                               {-0x1p-150, -0x1p-300},
                                               {0x1p-1022, -0x1p-1074},
                                               {-0.0},
                                               {-0.0, 0.0},
                                               {-1, 1},
                                               {-kMax, -kMax, kInfinity},
                                               {-kInfinity},
                                               {kInfinity, -kInfinity},
                                               {kNan, kInfinity}};
  for (const std::vector<double>& terms : cases) {
    expectExact(terms);
    for (const double padding : {-0.0, 0.0}) {  // So that they lie within the kernels' blocks.
      std::vector<double> padded(3000, padding);
      std::ranges::copy(terms, padded.begin() + 1500);
      expectExact(padded);
      expectExact(std::vector<float>(padded.begin(), padded.end()));
    }
  }
}

TEST_F(Reducers, ExactProductsAtTheEdges) {
  const std::array values{
      0.0,        -0.0,       1.5,  -kMax,     0x1p-1074, -0x1.0000000000001p-500,
      0x1.8p-537, 0x1.1p-485, kNan, kInfinity, 0x1p512,   0x1.fffffffffffffp511};
  for (const double a : values) {
    for (const double b : values) {
      expectExact<double>({a}, {b});
      std::vector<double> x(64, 0);
      std::vector<double> y(64, 1);
      x[40] = x[41] = x[42] = a;
      y[40] = y[41] = y[42] = b;
      expectExact(x, y);
    }
  }
  expectExact<double>({1e300, 1, -1e300}, {1e300, 3, 1e300});
}

TEST_F(Reducers, ExactSumsIgnoreTheCallersModes) {
  for (const uint64_t seed : {1, 2, 3, 5, 7, 10}) {
    const auto x = hardTerms<double>(9000, seed);
    const auto floats = hardTerms<float>(9000, seed);
    std::fenv_t saved;
    std::fegetenv(&saved);
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr((_mm_getcsr() | 0x8040) & ~0x0e80);  // Flushes subnormals, and traps.
#endif
    const std::array results{sumOf(x, {}).round(), sumOf(floats, {}).round(), sumOf(x, x).round()};
    std::fesetenv(&saved);
    EXPECT_TRUE(sameNumber(results[0], exactReference<double>(x)));
    EXPECT_TRUE(sameNumber(results[1], exactReference<double>(floats)));
    EXPECT_TRUE(sameNumber(results[2], exactReference<double>(x, x)));
  }
}

TEST(ExactSum, HoldsAVastNumberOfTheLargestProducts) {
  ExactSum sum;
  ExactSum negated;
  sum.addProduct(kMax, kMax);
  negated.addProduct(-kMax, kMax);
  for (int doubling = 0; doubling < 63; ++doubling) {
    sum.merge(sum);
    negated.merge(negated);
  }
  EXPECT_EQ(sum.round(), kInfinity);
  EXPECT_EQ(negated.round(), -kInfinity);
  sum.add(3);
  sum.merge(negated);
  EXPECT_EQ(sum.round(), 3);
}

TEST(ExactSum, RefusesANullArray) {
  ExactSum sum;
  const double* none = nullptr;
  sum.add(none, 0);
  EXPECT_TRUE(refuses({"null"}, [&] { sum.add(none, 1); }));
  EXPECT_TRUE(sameNumber(sum.round(), 0));
}

}  // namespace
}  // namespace allfold::test
