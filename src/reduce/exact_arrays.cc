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

// Terms that must be computed first come in short blocks, so that main memory is never idle long.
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

/// Adds blocks of terms. It tries each on the levels that suited the last, which mostly suit it.
class ExactSum::Extractor {
 public:
  Extractor(ExactSum& sum, size_t leastLevels) : sum_(sum), leastLevels_(leastLevels) {}

  /// Gives `addBlock` what it can of x, or of x times y, and adds the rest singly.
  template <typename T, typename AddBlock>
  void addByBlocks(const T* x, const T* y, size_t count, size_t perBlock, AddBlock addBlock) {
    const detail::DefaultFloatModes modes;
    for (size_t done = 0; done < count;) {
      // The kernels do not tell the signs of zeros apart, so they wait until those cannot matter.
      if (sum_.hasOnlyNegativeZeros() && x[done] != 0 && (y == nullptr || y[done] != 0)) {
        sum_.add(0.0);
      }
      const size_t whole = (count - done) / ExactKernels::kStep * ExactKernels::kStep;
      if (whole > 0 && !sum_.hasOnlyNegativeZeros()) {
        addBlock(done, std::min(whole, perBlock));
        done += std::min(whole, perBlock);
        continue;
      }
      // A whole step, so that an aligned array stays so.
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

  // A few extreme terms must not slow down all later ones, nor all blocks pay for vain attempts.
  static constexpr size_t kBlocksPerChoice = 64;
  static constexpr size_t kBlocksAfterFailure = 3;

  static int fieldOf(double magnitude) {
    return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> kFractionBits & 0x7ff);
  }

  bool findLevels(const double* terms, size_t count) {
    // Terms are below twice their binade's start, and a total may move by half of its own.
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
  size_t blocksLeft_ = 0;  // Until the levels are chosen anew.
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
