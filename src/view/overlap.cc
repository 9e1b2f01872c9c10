// Whether views share memory. Comparing their extents is not enough: two columns of one matrix
// interleave without touching. In general this is a subset-sum problem, but for views made by
// slicing, a search from the largest stride down has one or two choices at each step.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "base/bytes.h"
#include "base/text.h"
#include "view/layout.h"

namespace allfold::detail {
namespace {

/// Decides whether a constant plus a sum of bounded multiples of strides can be zero.
class Equation {
 public:
  explicit Equation(int64_t constant) : target_(-constant) {}

  /// Adds stride * x, for an x from `least` to `greatest`.
  void add(int64_t stride, int64_t least, int64_t greatest) {
    target_ -= stride * (stride < 0 ? greatest : least);
    const auto same = std::ranges::find(terms(), std::abs(stride), &Term::stride);
    if (same != terms().end()) {
      same->most += greatest - least;
    } else if (stride != 0) {
      terms_[count_++] = {std::abs(stride), greatest - least};
    }
  }

  bool hasSolution() {
    std::ranges::sort(terms(), std::greater(), &Term::stride);
    for (size_t i = count_; i-- > 0;) {
      terms_[i].reach = terms_[i].stride * terms_[i].most + terms_[i + 1].reach;
      terms_[i].divisor = std::gcd(terms_[i].stride, terms_[i + 1].divisor);
    }
    return search(0, target_);
  }

 private:
  struct Term {
    int64_t stride = 0;
    int64_t most = 0;
    int64_t reach = 0;    // The largest sum of this term and those after it.
    int64_t divisor = 0;  // The greatest common divisor of the strides from this term on.
  };

  std::span<Term> terms() { return std::span(terms_).first(count_); }

  bool search(size_t index, int64_t target) {
    const Term& term = terms_[index];
    if (target < 0 || target > term.reach || index == count_) {
      return target == 0;
    }
    if (target % term.divisor != 0) {
      return false;
    }
    for (int64_t x = std::min(term.most, target / term.stride);
         x >= 0 && target - x * term.stride <= terms_[index + 1].reach; --x) {
      if (--stepsLeft_ < 0) {
        refuse("the strides are too irregular to rule out an overlap with the output");
      }
      if (search(index + 1, target - x * term.stride)) {
        return true;
      }
    }
    return false;
  }

  std::array<Term, 2 * Shape::kMaxDimensions + 3> terms_{};
  size_t count_ = 0;
  int64_t target_;
  int64_t stepsLeft_ = 10'000'000;
};

}  // namespace

// Two runs overlap if their starts are less than a run's length apart. The search tries each
// dimension as `first`, the first dimension in which the two runs' indices differ.
void Layout::checkWritable() const {
  const auto slack = static_cast<int64_t>(run_.divisor() * elementSize_) - 1;
  int64_t reach = slack;
  bool nested = true;  // As in a slice: each dimension steps over all that lie within it.
  for (const Dimension& dimension : std::span(outer_).first(outerCount_)) {
    nested = nested && std::abs(dimension.stride) > reach;
    reach += std::abs(dimension.stride) * static_cast<int64_t>(dimension.size - 1);
  }
  for (size_t first = 0; first < outerCount_ && !nested; ++first) {
    Equation equation(0);
    equation.add(1, -slack, slack);
    for (size_t i = first; i < outerCount_; ++i) {
      const auto last = static_cast<int64_t>(outer_[i].size) - 1;
      equation.add(outer_[i].stride, i == first ? 1 : -last, last);
    }
    if (equation.hasSolution()) {
      refuse("the output view overlaps itself");
    }
  }
}

void Layout::checkApartFrom(const Layout& output) const {
  const bool same = first_ == output.first_ && count_ == output.count_ && outer_ == output.outer_;
  if (same || count_ == 0 || output.count_ == 0) {
    return;
  }
  Equation equation(static_cast<int64_t>(addressOf(first_) - addressOf(output.first_)));
  for (const auto& [view, sign] : {std::pair{this, 1}, {&output, -1}}) {
    equation.add(sign, 0, static_cast<int64_t>(view->run_.divisor() * elementSize_) - 1);
    for (const Dimension& dimension : view->outer_) {
      equation.add(sign * dimension.stride, 0, static_cast<int64_t>(dimension.size) - 1);
    }
  }
  if (equation.hasSolution()) {
    refuse("the output partly overlaps an input");
  }
}

}  // namespace allfold::detail
