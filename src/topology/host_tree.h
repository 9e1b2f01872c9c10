// The levels of one host: groups of ranks that share a cache, groups of those that share a NUMA
// node, and so on up to the whole host.
//
// Every group but the top one is an aligned power of two, and so a subtree of the fixed reduction
// order. A group's first member is its leader. A group's children are the leaders of its subgroups
// one level down.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace allfold::detail {

/// The cache and the NUMA node of the core that a rank runs on. The numbers are only labels, to be
/// compared for equality.
struct CorePlace {
  uint16_t cache = 0;
  uint16_t node = 0;
};

class HostTree {
 public:
  /// No group has more children than this.
  static constexpr int kMostChildren = 16;

  /// A single level, in which the first member is the parent of all.
  explicit HostTree(int size = 1) : size_(size) {}

  /// The levels that suit members on these cores.
  explicit HostTree(std::span<const CorePlace> members);

  int size() const { return size_; }
  bool isFlat() const { return widths_.empty(); }
  int levels() const { return static_cast<int>(widths_.size()) + 1; }

  /// The number of members in a full group of `level`. On level -1, each member is its own group.
  int width(int level) const {
    return level < 0 ? 1 : level + 1 < levels() ? widths_[static_cast<size_t>(level)] : size_;
  }

  int leaderOf(int member, int level) const { return member - member % width(level); }

  /// The number of children of the group that `leader` leads on `level`, including the leader
  /// itself.
  int childCount(int leader, int level) const {
    return (std::min(width(level), size_ - leader) + width(level - 1) - 1) / width(level - 1);
  }

  /// The number of levels, from the lowest up, on which `member` leads its group.
  int levelsLedBy(int member) const {
    int level = 0;
    while (level < levels() && leaderOf(member, level) == member) {
      ++level;
    }
    return level;
  }

  /// The leader of the lowest group that `member` does not lead. Member 0 has no parent, and must
  /// not be passed.
  int parentOf(int member) const { return leaderOf(member, levelsLedBy(member)); }

  /// Visits the children of the group that `leader` leads on `level`, in order, except for the
  /// leader itself.
  template <typename Visit>
  void forEachChild(int leader, int level, Visit visit) const {
    for (int child = 1, count = childCount(leader, level); child < count; ++child) {
      visit(leader + child * width(level - 1));
    }
  }

 private:
  int size_;
  std::vector<int> widths_;  // Of the levels below the top.
};

}  // namespace allfold::detail
