// The butterfly is the tree along which a call's data is reduced upwards and copied back down. This
// class says which rank holds which part of the data at each node.
//
// The leaves are the ranks. Above them are groups within a large host, then hosts, then groups of
// `radix` hosts, groups of those, and so on. A node's data is cut into *units*. At each node every
// unit has a *holder*: a rank that also holds that unit in one of the node's children. The kinds of
// level differ in which child that is:
//
// - A level that *splits* deals each holder's units out among the children, as recursive halving
//   does.
// - In an *exchange*, all children hold every unit, as in recursive doubling. Such a node has
//   several *replicas* of its data.
// - For a collective with a root, a *single* child may hold all units, as in a binomial tree.
// - At the top of a reduce-scatter or an allgather, each block is on the host of the rank that it
//   belongs to.
//
// Only complete children hold data. The last child may have too few hosts; it then sends its values
// to the holders and gets the result back. If all levels split, the child that contains the root
// holds nothing either, because the root's link already carries a whole buffer. No link then
// carries much more than one buffer in each phase.
#pragma once

#include <map>

#include "schedule/algorithms.h"
#include "schedule/subtrees.h"

namespace allfold::detail {

class Butterfly {
 public:
  // The levels up to a host.
  static constexpr int kRank = 0;
  static constexpr int kGroup = 1;
  static constexpr int kHost = 2;

  /// A node covers the range from `first` to before `end`. Below kHost these are positions of ranks
  /// in the Topology, and from kHost on they are hosts.
  struct Node {
    int level;
    int first;
    int end;

    bool operator==(const Node&) const = default;
  };

  Butterfly(const Problem& problem, const ButterflyShape& shape, Topology topology);

  const Topology& topology() const { return topology_; }
  uint32_t units() const { return units_; }

  /// The nodes that contain `rank`, from its leaf to the top.
  std::vector<Node> pathOf(int rank) const;
  std::vector<Node> childrenOf(const Node& node) const;
  std::span<const int> ranksOf(const Node& node) const;
  bool contains(const Node& node, int rank) const;

  /// For a collective with a block for each rank: an extra node above the top, in which each rank
  /// holds its own block.
  Node ownBlocks() const { return {top() + 1, 0, topology_.hostCount()}; }
  bool topHoldsOwnBlocks() const { return holdsOwnBlocks_; }

  /// Whether data moves at `level` on any rank, on its way up or down.
  bool movesUp(int level) const;
  bool movesDown(int level) const;

  int replicasOf(const Node& node) const;

  /// In an exchange, the first of the node's replicas that `child` holds, if it holds any.
  std::optional<int> firstReplicaIn(const Node& node, const Node& child) const;

  /// Cuts `units` where their holder changes, and visits each holder with its part.
  template <typename Visit>
  void forEachHolder(const Node& node, int replica, Slice units, Visit visit) const {
    for (size_t unit = units.offset, end = unit + units.count; unit < end;) {
      size_t until = end;
      const int rank = holderOf(node, replica, unit, until);
      visit(rank, Slice{unit, until - unit});
      unit = until;
    }
  }

  /// The largest subtrees of the fixed reduction order that the node's ranks form, in rank order.
  const std::vector<Subtree>& subtreesOf(const Node& node);

 private:
  enum class Kind : uint8_t { split, exchange, single, blocks };

  /// The children that hold a node's data, by their numbers in their level.
  struct Holders {
    int first = 0;
    int count = 1;
    /// A child that is left out of the holders, because it contains the root.
    int skipped = INT32_MAX;
    /// The number of slices that the data is split into, before rails and the ranks of a host
    /// divide it further.
    int slices = 1;
    int replicas = 1;
  };

  /// One level, from kHost upwards. All its nodes are alike, except for the last one and the one
  /// that contains the root.
  struct Level {
    Kind kind;
    int width;  // In hosts.
    int nodes;
    Holders regular{};
    Holders last{};
    Holders withRoot{};
  };

  int top() const { return kHost + static_cast<int>(levels_.size()) - 1; }
  const Level& levelAt(int level) const { return levels_[static_cast<size_t>(level - kHost)]; }
  int indexOf(int level, int host) const;
  Node nodeAt(int level, int index) const;
  bool hasGroups() const { return topology_.largestHost() > ButterflyShape::kMostHandlers; }

  void addLevel(Kind kind, bool isTop, int mostHolders);
  Holders findHolders(int index, int mostHolders) const;
  Holders holdersOf(int level, int index) const;
  uint32_t countUnits() const;

  /// Returns the rank that holds `unit`, and lowers `until` to the end of that rank's run of units.
  int holderOf(const Node& node, int replica, size_t unit, size_t& until) const;
  int sliceOf(size_t unit, int slices, size_t& until) const;

  const Pattern& pattern_;
  ButterflyShape shape_;
  Topology topology_;
  std::optional<int> rootHost_;
  std::vector<Level> levels_;
  int slicesOnHost_;
  bool holdsOwnBlocks_ = false;
  uint32_t units_ = 0;
  std::map<std::pair<int, int>, std::vector<Subtree>> subtrees_;  // By a node's level and start.
};

/// Appends `rank`'s rounds for a collective that runs on the butterfly: allreduce, reduce,
/// reduce-scatter, allgather or broadcast.
void throughButterfly(Schedule& schedule, const Problem& problem, Butterfly& butterfly, int rank);

}  // namespace allfold::detail
