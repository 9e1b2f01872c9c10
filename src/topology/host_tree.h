// The levels of one host: groups of ranks that share a cache, groups of those that share a NUMA
// node, and so on up to the whole host.
//
// Every group but the top one is an aligned power of two, and so a subtree of the one order. A
// group's first member leads it. The leaders of the groups one level down are its children.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace allfold::detail {

/// Where a rank runs. The numbers only tell caches and nodes apart.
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

  /// The members in a whole group of `level`. Level -1 has single members.
  int width(int level) const {
    return level < 0 ? 1 : level + 1 < levels() ? widths_[static_cast<size_t>(level)] : size_;
  }

  int leaderOf(int member, int level) const { return member - member % width(level); }

  /// Of the group of `level` that `leader` leads, with the leader itself.
  int childCount(int leader, int level) const {
    return (std::min(width(level), size_ - leader) + width(level - 1) - 1) / width(level - 1);
  }

  /// The member leads a group on so many levels, from the lowest up.
  int levelsLedBy(int member) const {
    int level = 0;
    while (level < levels() && leaderOf(member, level) == member) {
      ++level;
    }
    return level;
  }

  /// Not for the first member.
  int parentOf(int member) const { return leaderOf(member, levelsLedBy(member)); }

  /// In order, and without the leader itself.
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
