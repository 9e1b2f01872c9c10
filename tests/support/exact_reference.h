// Exact sums by MPFR, and terms that are hard for them.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

namespace allfold::test {

/// The sum of x[i], or of x[i] * y[i] if `y` is not empty, rounded once to float or double.
template <typename Result, typename T>
Result exactReference(const std::vector<T>& x, const std::vector<T>& y = {});

/// Runs of terms, each with its own range of exponents and its own kind of significand. Most of
/// them cancel, so that the least bits decide the result.
template <typename T>
std::vector<T> hardTerms(size_t count, uint64_t seed);

/// Bit for bit, except that any NaN equals any other.
testing::AssertionResult sameNumber(double actual, double expected);

}  // namespace allfold::test
