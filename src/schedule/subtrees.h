// Subtrees of the fixed reduction order, which is the binary tree over the ranks that
// docs/numerics.md calls the "one order". A rank that holds the values of several ranks may fold
// only those that form a whole subtree. So the partial result for any set of ranks is a list of
// values, one for each of the largest subtrees in the set.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "reduce/reducer.h"

namespace allfold::detail {

/// The end of the largest subtree that starts at leaf `first` and ends by `limit`, in a tree with
/// `total` leaves. Only the last subtrees of the tree may be short of a power of two.
template <std::unsigned_integral T>
T subtreeEnd(T first, T limit, T total) {
  const T most = limit == total ? std::bit_ceil(limit - first) : std::bit_floor(limit - first);
  return std::min<T>(first + (first == 0 ? most : std::min<T>(most, first & -first)), total);
}

struct Subtree {
  uint32_t first;
  uint32_t end;

  uint32_t size() const { return end - first; }
};

/// The fold of a subtree, which lies at `data`.
template <typename Data>
struct SubtreeValue {
  Subtree leaves;
  Form form;
  Data data;
};

/// Folds `values`, which make up one subtree, into the form `to`. `fold(sources, form)` is given
/// values of one form, to be folded as if each were a leaf, and returns where the result lies.
template <typename Data, typename Fold>
SubtreeValue<Data> foldSubtree(std::span<const SubtreeValue<Data>> values, Form to, Fold& fold) {
  using Value = SubtreeValue<Data>;
  const Value& front = values.front();
  const Subtree whole{front.leaves.first, values.back().leaves.end};
  const auto isLikeFront = [&](const Value& value) {
    return value.form == front.form &&
           value.leaves.size() == std::min(front.leaves.size(), whole.end - value.leaves.first);
  };
  if (std::ranges::all_of(values, isLikeFront)) {
    return {whole, to, fold(values, to)};
  }
  const auto asPartial = [&](std::span<const Value> half) {
    return half.size() == 1 && half.front().form == Form::partial
               ? half.front()
               : foldSubtree(half, Form::partial, fold);
  };
  const uint32_t middle = whole.first + std::bit_floor(whole.size() - 1);
  const auto right = std::ranges::partition_point(
      values, [&](const Value& value) { return value.leaves.first < middle; });
  const std::array halves{asPartial({values.begin(), right}), asPartial({right, values.end()})};
  return {whole, to, fold(std::span<const Value>(halves), to)};
}

/// Sorts `values`, and drops any that another one includes.
template <typename Data>
void sortSubtrees(std::vector<SubtreeValue<Data>>& values) {
  std::ranges::sort(values, {}, [](const SubtreeValue<Data>& value) {
    return uint64_t{value.leaves.first} << 32 | ~value.leaves.end;
  });
  std::erase_if(values, [covered = 0U](const SubtreeValue<Data>& value) mutable {
    const bool isIncluded = value.leaves.end <= covered;
    covered = std::max(covered, value.leaves.end);
    return isIncluded;
  });
}

/// Folds neighbours in the sorted `values` wherever they form a whole subtree of the tree with
/// `total` leaves.
template <typename Data, typename Fold>
void mergeSubtrees(std::vector<SubtreeValue<Data>>& values, uint32_t total, Fold& fold) {
  auto kept = values.begin();
  for (auto next = values.begin(), gap = next; next != values.end();) {
    while (gap == next || (gap != values.end() && gap->leaves.first == gap[-1].leaves.end)) {
      ++gap;
    }
    const uint32_t end = subtreeEnd(next->leaves.first, gap[-1].leaves.end, total);
    const auto first = next;
    next = std::find_if(first, gap, [&](const auto& value) { return value.leaves.first >= end; });
    *kept++ = next == first + 1 ? *first : foldSubtree<Data>({first, next}, Form::partial, fold);
  }
  values.erase(kept, values.end());
}

}  // namespace allfold::detail
