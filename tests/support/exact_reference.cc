#include "support/exact_reference.h"

#include <mpfr.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

namespace allfold::test {

template <typename Result, typename T>
Result exactReference(const std::vector<T>& x, const std::vector<T>& y) {
  constexpr int kEnoughBits = 4400;
  MPFR_DECL_INIT(sum, kEnoughBits);
  MPFR_DECL_INIT(term, 128);
  mpfr_set_zero(sum, x.empty() ? 1 : -1);
  for (size_t i = 0; i < x.size(); ++i) {
    mpfr_set_d(term, x[i], MPFR_RNDN);
    EXPECT_EQ(mpfr_mul_d(term, term, y.empty() ? 1 : y[i], MPFR_RNDN), 0);
    EXPECT_EQ(mpfr_add(sum, sum, term, MPFR_RNDN), 0);
  }
  if constexpr (std::is_same_v<Result, float>) {
    return mpfr_get_flt(sum, MPFR_RNDN);
  } else {
    return mpfr_get_d(sum, MPFR_RNDN);
  }
}

template <typename T>
std::vector<T> hardTerms(size_t count, uint64_t seed) {
  using Limits = std::numeric_limits<T>;
  constexpr int kLeast = Limits::min_exponent - Limits::digits;
  std::mt19937_64 random(seed);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const bool cancels = seed % 4 != 0;
  const size_t fresh = cancels ? std::min(count / 2 + 1, count) : count;
  std::vector<T> terms;
  while (terms.size() < fresh) {
    const int span = std::array{0, 10, 41, 43, 100, 250, 3000}.at(between(0, 6));
    const int top = std::array{between(-60, 60), between(kLeast, Limits::max_exponent), kLeast + 60,
                               Limits::max_exponent}
                        .at(seed % 3 == 0 ? 0 : between(0, 3));
    const int style = between(0, 4);
    for (int left = between(1, 3000); left > 0 && terms.size() < fresh; --left) {
      const uint64_t bits = style == 0 ? UINT64_MAX : style == 1 ? random() << 60 : random();
      const T fraction = std::ldexp(static_cast<T>(bits >> (64 - Limits::digits)), -Limits::digits);
      const T term = std::ldexp(fraction, std::max(top - between(0, span), kLeast));
      terms.push_back(style % 2 == 0 || between(0, 1) == 0 ? term : -term);
    }
  }
  for (size_t i = fresh; terms.size() < count; --i) {
    terms.push_back(-terms[i - 1]);
  }
  return terms;
}

testing::AssertionResult sameNumber(double actual, double expected) {
  return testing::AssertionResult(std::bit_cast<uint64_t>(actual) ==
                                      std::bit_cast<uint64_t>(expected) ||
                                  (std::isnan(actual) && std::isnan(expected)))
         << (std::ostringstream() << std::hexfloat << actual << ", expected " << expected).str();
}

template float exactReference(const std::vector<float>&, const std::vector<float>&);
template double exactReference(const std::vector<float>&, const std::vector<float>&);
template float exactReference(const std::vector<double>&, const std::vector<double>&);
template double exactReference(const std::vector<double>&, const std::vector<double>&);
template std::vector<float> hardTerms(size_t, uint64_t);
template std::vector<double> hardTerms(size_t, uint64_t);

}  // namespace allfold::test
