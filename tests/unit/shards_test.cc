#include "schedule/shards.h"

#include <gtest/gtest.h>

#include <string>

namespace allfold::detail {
namespace {

std::string added(const std::string& left, const std::string& right) {
  return std::string("(").append(left).append("+").append(right).append(")");
}

std::string orderOf(size_t first, size_t end) {
  if (end - first == 1) {
    return std::to_string(first);
  }
  size_t half = 1;
  while (2 * half < end - first) {
    half *= 2;
  }
  return added(orderOf(first, first + half), orderOf(first + half, end));
}

/// Folds as ShardSum does, but writes the additions down.
struct Stack {
  void push(const ShardTree& tree, ShardRun run, std::string text) {
    for (size_t taken = tree.completedBy(runs, run); taken > 0; --taken) {
      text = added(texts.back(), text);
      run.first = runs.back().first;
      runs.pop_back();
      texts.pop_back();
    }
    runs.push_back(run);
    texts.push_back(text);
  }

  std::vector<ShardRun> runs;
  std::vector<std::string> texts;
};

TEST(ShardTree, AnyDivisionGivesTheOneOrderInLogarithmicSpace) {
  for (size_t shards = 1; shards <= 130; ++shards) {
    for (size_t ranks = 1; ranks <= 20; ++ranks) {
      const ShardTree tree(shards, ranks);
      Stack all;
      for (size_t rank = 0; rank < ranks; ++rank) {
        const ShardRun run = tree.runOf(rank);
        ASSERT_LE(run.size(), (shards + ranks - 1) / ranks);
        Stack own;
        for (size_t shard = run.first; shard < run.end; ++shard) {
          own.push(tree, {shard, shard + 1}, std::to_string(shard));
          ASSERT_LE(own.runs.size(), 2 * std::bit_width(run.size()));
        }
        const std::vector<ShardRun> subtrees = tree.subtreesOf(rank);
        ASSERT_EQ(subtrees.size(), own.runs.size());
        ASSERT_TRUE(subtrees.size() == 1 || !tree.followsRanks());
        for (size_t i = 0; i < subtrees.size(); ++i) {
          all.push(tree, subtrees[i], own.texts[i]);
        }
      }
      ASSERT_EQ(all.texts, std::vector{orderOf(0, shards)}) << ranks << " ranks";
    }
  }
}

}  // namespace
}  // namespace allfold::detail
