// Sums that are rounded once from their true value, and so cannot depend on the order of the terms
// or on how they are divided among ranks. docs/reproducibility.md is the guide.
#pragma once

#include <allfold/communicator.h>
#include <allfold/config.h>
#include <allfold/types.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

namespace allfold {

/// The exact sum of up to 2^64 terms, each a number or a product of two. Nothing overflows or
/// underflows on the way. It starts at zero, is trivially copyable, and takes about 1 KiB.
class ALLFOLD_API ExactSum {
 public:
  void add(double term) noexcept;
  void addProduct(double x, double y) noexcept;

  /// Add whole arrays, far faster than a loop over single terms. They throw for a null pointer or
  /// GPU memory.
  void add(const double* terms, size_t count);
  void add(const float* terms, size_t count);
  void addProducts(const double* x, const double* y, size_t count);
  void addProducts(const float* x, const float* y, size_t count);

  /// Adds all the terms of `other`.
  void merge(const ExactSum& other) noexcept;

  /// Rounds the sum to the nearest T, ties to even. The result is NaN if a term is NaN or there are
  /// infinities of both signs, and otherwise infinite if a term is. Terms that add up to zero give
  /// -0 only if all are -0.
  template <typename T = double>
    requires std::same_as<T, double> || std::same_as<T, float>
  T round() const noexcept {
    if constexpr (std::same_as<T, float>) {
      return roundToFloat();
    } else {
      return roundToDouble();
    }
  }

  /// Returns merge() as a Reduction, for collectives whose elements are ExactSums.
  static Reduction reduction();

 private:
  class [[gnu::visibility("hidden")]] Extractor;

  /// A fixed-point number that reaches from the square of the smallest double up to 2^64 times the
  /// square of the largest.
  using Digits = std::array<uint64_t, 134>;

  [[gnu::visibility("hidden")]] void addScaled(uint64_t magnitude, bool negative,
                                               int exponent) noexcept;
  [[gnu::visibility("hidden")]] void addSingly(const double* x, const double* y,
                                               size_t count) noexcept;
  [[gnu::visibility("hidden")]] void addLoad(size_t additions) noexcept;
  [[gnu::visibility("hidden")]] bool hasOnlyNegativeZeros() const noexcept;
  float roundToFloat() const noexcept;
  double roundToDouble() const noexcept;

  /// Each digit is a signed 64-bit number, but is worth only 2^32 times the one before. The spare
  /// bits let many additions go by before carries must be propagated.
  Digits digits_{};
  uint32_t load_ = 0;  // Additions to the digits since carries were last propagated.
  uint32_t seen_ = 0;  // Flags for the kinds of term seen so far, such as -0 or infinity.
};

/// The sum of all ranks' elements, as ExactSum rounds it. Collective; the counts may differ.
ALLFOLD_API double exactSum(Communicator& comm, const double* x, size_t count);
ALLFOLD_API float exactSum(Communicator& comm, const float* x, size_t count);

/// The sum of all ranks' products x[i] * y[i], rounded once. The products themselves are not
/// rounded. Collective; the counts may differ.
ALLFOLD_API double exactDot(Communicator& comm, const double* x, const double* y, size_t count);
ALLFOLD_API float exactDot(Communicator& comm, const float* x, const float* y, size_t count);

}  // namespace allfold
