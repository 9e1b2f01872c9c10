// The SIMD parts of exact sums.
//
// Adding a term to a much larger base rounds away all but its leading bits, and two subtractions
// recover the rest exactly. The rest goes on to a smaller base, and so on for a few levels. While a
// level's total stays within its base's binade, its bits read as an integer count units.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace allfold::detail {

struct ExactKernels {
  static constexpr size_t kMostLevels = 6;

  /// Counts are multiples of the first, up to the second.
  static constexpr size_t kStep = 16;
  static constexpr size_t kBlock = 1024;

  /// A total takes 2^kAddBits terms, and then starts again from its base.
  static constexpr int kAddBits = 4;

  /// Each is 1.5 times a power of two, and at least 2^kAddBits units of the one before.
  using Bases = std::array<double, kMostLevels>;

  /// For each level, in its base's unit in the last place.
  using Units = std::array<int64_t, kMostLevels>;

  /// False if the terms have bits above or below the levels, or are not finite.
  using Extract = bool (*)(const double* terms, size_t count, const Bases& bases, Units& units);
  std::array<Extract, kMostLevels> extract;  // By the number of levels, from 1.

  /// Of absolute values. It may overlook NaN.
  double (*largest)(const double* terms, size_t count);

  /// x[i], or x[i] * y[i] if there is a `y`, which is exact.
  void (*widen)(double* out, const float* x, const float* y, size_t count);

  /// Each product as the sum of two doubles. False if one is beyond them, or without FMA.
  bool (*splitProducts)(double* high, double* low, const double* x, const double* y, size_t count);
};

}  // namespace allfold::detail
