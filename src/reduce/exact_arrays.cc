// Adds arrays to an ExactSum: by blocks where the kernels can, and otherwise term by term.
#include <allfold/exact.h>

#include <algorithm>
#include <bit>

#include "base/buffer_checks.h"
#include "base/device_pointer.h"
#include "reduce/kernels.h"

namespace allfold {
namespace {

using detail::ExactKernels;

// Terms that must first be widened or multiplied are staged in blocks of this many. The blocks are
// short, so that main memory is never idle for long.
constexpr size_t kStaged = 256;
using Terms = std::array<double, kStaged>;

template <typename T>
void checkTerms(const T* terms, size_t count) {
  detail::checkBuffer(terms, detail::checkedBytes(count, sizeof(T)), "input");
  if (count > 0) {
    detail::checkOnHost(terms, "input");
  }
}

}  // namespace

/// Adds blocks of terms with the SIMD kernels; exact_kernels.h explains their levels. Each block is
/// first tried with the levels that worked for the previous block, which usually work again.
class ExactSum::Extractor {
 public:
  Extractor(ExactSum& sum, size_t leastLevels) : sum_(sum), leastLevels_(leastLevels) {}

  /// Adds the terms x[i], or x[i] * y[i] if `y` is not null. It passes as many as possible to
  /// `addBlock`, in blocks of up to `perBlock`, and adds the rest one by one.
  template <typename T, typename AddBlock>
  void addByBlocks(const T* x, const T* y, size_t count, size_t perBlock, AddBlock addBlock) {
    const detail::DefaultFloatModes modes;
    for (size_t done = 0; done < count;) {
      // The kernels ignore the sign of zero, so they are used only once the sum has a term other
      // than -0. A nonzero next term settles that, which adding +0 records.
      if (sum_.hasOnlyNegativeZeros() && x[done] != 0 && (y == nullptr || y[done] != 0)) {
        sum_.add(0.0);
      }
      const size_t whole = (count - done) / ExactKernels::kStep * ExactKernels::kStep;
      if (whole > 0 && !sum_.hasOnlyNegativeZeros()) {
        addBlock(done, std::min(whole, perBlock));
        done += std::min(whole, perBlock);
        continue;
      }
      // Add a whole kStep of terms one by one, so that the rest of an aligned array stays aligned.
      for (const size_t end = std::min(done + ExactKernels::kStep, count); done < end; ++done) {
        y == nullptr ? sum_.add(x[done]) : sum_.addProduct(x[done], y[done]);
      }
    }
  }

  void add(const double* terms, size_t count) {
    if (blocksToSkip_ > 0) {
      --blocksToSkip_;
    } else if ((blocksLeft_ > 0 && tryLevels(terms, count)) || findLevels(terms, count)) {
      --blocksLeft_;
      return;
    } else {
      blocksLeft_ = 0;
      blocksToSkip_ = kBlocksAfterFailure;
    }
    sum_.addSingly(terms, nullptr, count);
  }

 private:
  static constexpr int kBias = 1023;
  static constexpr int kFractionBits = 52;

  // The levels are chosen again after kBlocksPerChoice blocks, so that a few extreme terms do not
  // slow down all later ones. If no levels fit a block, the next kBlocksAfterFailure blocks do not
  // try the kernels.
  static constexpr size_t kBlocksPerChoice = 64;
  static constexpr size_t kBlocksAfterFailure = 3;

  static int fieldOf(double magnitude) {
    return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> kFractionBits & 0x7ff);
  }

  bool findLevels(const double* terms, size_t count) {
    // Choose the exponent of the first base so that its total cannot leave the binade. Every term
    // is below twice the largest term's power of two, and a total may move by half of its own power
    // of two.
    int field = fieldOf(kernels_.largest(terms, count)) + ExactKernels::kAddBits + 2;
    if (field > 2 * kBias) {
      return false;
    }
    for (double& base : bases_) {
      base = std::bit_cast<double>((static_cast<uint64_t>(field) << 1 | 1) << (kFractionBits - 1));
      field = std::max(field - kFractionBits + ExactKernels::kAddBits, 1);
    }
    blocksLeft_ = kBlocksPerChoice;
    for (levels_ = leastLevels_; levels_ <= ExactKernels::kMostLevels; ++levels_) {
      if (tryLevels(terms, count)) {
        return true;
      }
    }
    return false;
  }

  bool tryLevels(const double* terms, size_t count) {
    ExactKernels::Units units;
    if (!kernels_.extract[levels_ - 1](terms, count, bases_, units)) {
      return false;
    }
    for (size_t level = 0; level < levels_; ++level) {
      sum_.addScaled(static_cast<uint64_t>(std::abs(units[level])), units[level] < 0,
                     fieldOf(bases_[level]) - kBias - kFractionBits);
    }
    return true;
  }

  const ExactKernels& kernels_ = detail::kernels().exact;
  ExactSum& sum_;
  size_t leastLevels_;
  size_t levels_ = 0;
  size_t blocksLeft_ = 0;  // The number of blocks until the levels are chosen again.
  size_t blocksToSkip_ = 0;
  ExactKernels::Bases bases_{};
};

void ExactSum::add(const double* terms, size_t count) {
  checkTerms(terms, count);
  Extractor extractor(*this, 2);
  extractor.addByBlocks<double>(
      terms, nullptr, count, ExactKernels::kBlock,
      [&](size_t first, size_t length) { extractor.add(terms + first, length); });
}

void ExactSum::add(const float* terms, size_t count) {
  checkTerms(terms, count);
  Extractor extractor(*this, 1);
  extractor.addByBlocks<float>(terms, nullptr, count, kStaged, [&](size_t first, size_t length) {
    alignas(64) Terms wide;
    detail::kernels().exact.widen(wide.data(), terms + first, nullptr, length);
    extractor.add(wide.data(), length);
  });
}

void ExactSum::addProducts(const float* x, const float* y, size_t count) {
  checkTerms(x, count);
  checkTerms(y, count);
  Extractor extractor(*this, 2);
  extractor.addByBlocks(x, y, count, kStaged, [&](size_t first, size_t length) {
    alignas(64) Terms products;
    detail::kernels().exact.widen(products.data(), x + first, y + first, length);
    extractor.add(products.data(), length);
  });
}

void ExactSum::addProducts(const double* x, const double* y, size_t count) {
  checkTerms(x, count);
  checkTerms(y, count);
  Extractor highs(*this, 2);
  Extractor lows(*this, 2);
  highs.addByBlocks(x, y, count, kStaged, [&](size_t first, size_t length) {
    alignas(64) Terms high;
    alignas(64) Terms low;
    if (detail::kernels().exact.splitProducts(high.data(), low.data(), x + first, y + first,
                                              length)) {
      highs.add(high.data(), length);
      lows.add(low.data(), length);
    } else {
      addSingly(x + first, y + first, length);
    }
  });
}

}  // namespace allfold
