// Two reducers that need the whole buffer at once.
#pragma once

#include <allfold/custom.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

/// Adasum (Maleki et al., "Scaling Distributed Training with Adaptive Summation", 2021) adds
/// gradients that are orthogonal, and averages those that are parallel.
inline allfold::Reduction registerAdasum() {
  return allfold::registerBufferReducer<float>(
      "adasum", allfold::Commutes::no, [](std::span<float> a, std::span<const float> b) noexcept {
        double ab = 0;
        double aa = 0;
        double bb = 0;
        for (size_t i = 0; i < a.size(); ++i) {
          ab += double{a[i]} * b[i];
          aa += double{a[i]} * a[i];
          bb += double{b[i]} * b[i];
        }
        const double ofA = aa > 0 ? 1 - ab / (2 * aa) : 1;
        const double ofB = bb > 0 ? 1 - ab / (2 * bb) : 1;
        for (size_t i = 0; i < a.size(); ++i) {
          a[i] = static_cast<float>(ofA * a[i] + ofB * b[i]);
        }
      });
}

struct Scored {
  float score;
  int32_t index;

  bool operator==(const Scored&) const = default;
};

/// Each rank gives its k best, the best first, and gets the k best of all. Lower ranks win ties.
inline allfold::Reduction registerTopK() {
  return allfold::registerBufferReducer<Scored>(
      "top-k", allfold::Commutes::no, [](std::span<Scored> left, std::span<const Scored> right) {
        const std::vector<Scored> own(left.begin(), left.end());
        auto a = own.begin();
        auto b = right.begin();
        for (Scored& best : left) {
          best = b->score > a->score ? *b++ : *a++;
        }
      });
}
