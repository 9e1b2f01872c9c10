// The SIMD parts of exact sums.
//
// Adding a term to a much larger *base* rounds away all but the term's leading bits, and two
// subtractions recover the remainder exactly. The remainder is added to a smaller base, and so on
// for a few *levels*. As long as a level's total keeps the exponent of its base, the total's bits
// can be read as an integer that counts units in the last place.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace allfold::detail {

struct ExactKernels {
  static constexpr size_t kMostLevels = 6;

  /// The kernels take counts that are multiples of kStep, up to kBlock.
  static constexpr size_t kStep = 16;
  static constexpr size_t kBlock = 1024;

  /// A total takes 2^kAddBits terms, and then starts again from its base.
  static constexpr int kAddBits = 4;

  /// The base of each level. Each is 1.5 times a power of two, and at least 2^kAddBits units in the
  /// last place of the previous base.
  using Bases = std::array<double, kMostLevels>;

  /// The sum that each level has collected, in units in the last place of its base.
  using Units = std::array<int64_t, kMostLevels>;

  /// Sums the terms into `units`. Returns false if a term has bits above or below the levels, or is
  /// not finite.
  using Extract = bool (*)(const double* terms, size_t count, const Bases& bases, Units& units);
  std::array<Extract, kMostLevels> extract;  // By the number of levels, from 1.

  /// Returns the largest absolute value of the terms. It may overlook NaN.
  double (*largest)(const double* terms, size_t count);

  /// Sets out[i] to x[i], or to x[i] * y[i] if `y` is not null. Both are exact in a double.
  void (*widen)(double* out, const float* x, const float* y, size_t count);

  /// Writes each product x[i] * y[i] exactly, as high[i] + low[i]. Returns false if a product is
  /// out of range for that, or if the instruction set has no FMA.
  bool (*splitProducts)(double* high, double* low, const double* x, const double* y, size_t count);
};

}  // namespace allfold::detail
