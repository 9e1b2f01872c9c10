// Which rank computes which shards of a ShardSum, and which whole subtrees of the fixed reduction
// order those shards form.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "schedule/subtrees.h"

namespace allfold::detail {

struct ShardRun {
  size_t first;
  size_t end;

  size_t size() const { return end - first; }
};

class ShardTree {
 public:
  ShardTree(size_t shards, size_t ranks) : shards_(shards), ranks_(ranks) {}

  size_t shards() const { return shards_; }
  size_t ranks() const { return ranks_; }

  /// The shards that `rank` computes. The runs are as even as possible, and the first ranks have
  /// the longer ones.
  ShardRun runOf(size_t rank) const { return {startOf(rank), startOf(rank + 1)}; }

  /// The largest subtrees that make up a rank's run, from left to right.
  std::vector<ShardRun> subtreesOf(size_t rank) const {
    std::vector<ShardRun> subtrees;
    for (ShardRun rest = runOf(rank); rest.size() > 0; rest.first = subtrees.back().end) {
      subtrees.push_back({rest.first, subtreeEnd(rest.first, rest.end, shards_)});
    }
    return subtrees;
  }

  /// Whether each rank's shards form one subtree, and reducing over the ranks in the fixed order
  /// gives the same tree as reducing over the shards.
  bool followsRanks() const {
    const size_t width = runOf(0).size();
    return (ranks_ == 1 || std::has_single_bit(width)) && shards_ > width * (ranks_ - 1) &&
           startOf(ranks_ - 1) == width * (ranks_ - 1);
  }

  /// Returns how many subtrees at the end of `stack` merge with `next`, which follows them, into
  /// one larger subtree.
  size_t completedBy(std::span<const ShardRun> stack, ShardRun next) const {
    size_t taken = 0;
    for (; taken < stack.size(); ++taken) {
      const ShardRun left = stack[stack.size() - 1 - taken];
      if (left.first % (2 * left.size()) != 0 ||
          next.end != std::min(left.first + 2 * left.size(), shards_)) {
        break;
      }
    }
    return taken;
  }

 private:
  size_t startOf(size_t rank) const {
    return rank * (shards_ / ranks_) + std::min(rank, shards_ % ranks_);
  }

  size_t shards_;
  size_t ranks_;
};

}  // namespace allfold::detail
