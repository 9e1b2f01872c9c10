// The tree that a call's data climbs and comes down again, and who holds which part at each node.
//
// Its leaves are the ranks. Above them are groups within a large host, then hosts, then groups of
// `radix` hosts, groups of those, and so on. A node's data is cut into units, and at each node
// every unit has a holder, who also holds it in one of the node's children. Levels differ in which:
//
// - One that *splits* deals each holder's units out among the children, as recursive halving does.
// - In an *exchange* all children hold every unit, as in recursive doubling. Such a node has
// several
//   replicas of its data.
// - For a collective with a root, a *single* child holds them all, as in a binomial tree.
// - At the top of a reduce-scatter or an allgather, a block is on the host of its own rank.
//
// Only the children that are complete hold anything. The last one may be short of hosts, and then
// hands its part in and gets the result back. If all levels split, so does the one that has the
// root, whose link is busy enough with its own buffer. No link then carries much more than one
// buffer in each phase.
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

  /// `first` and `end` are positions of ranks below kHost, and hosts from there on.
  struct Node {
    int level;
    int first;
    int end;

    bool operator==(const Node&) const = default;
  };

  Butterfly(const Problem& problem, const ButterflyShape& shape, Topology topology);

  const Topology& topology() const { return topology_; }
  uint32_t units() const { return units_; }

  /// From the rank itself to the top.
  std::vector<Node> pathOf(int rank) const;
  std::vector<Node> childrenOf(const Node& node) const;
  std::span<const int> ranksOf(const Node& node) const;
  bool contains(const Node& node, int rank) const;

  /// For blocks: a node above the top, in which each rank holds its own.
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

  /// The largest subtrees of the one order that the node's ranks make, in order.
  const std::vector<Subtree>& subtreesOf(const Node& node);

 private:
  enum class Kind : uint8_t { split, exchange, single, blocks };

  /// The children that hold a node's data, by their numbers in their level.
  struct Holders {
    int first = 0;
    int count = 1;
    int skipped = INT32_MAX;
    int slices = 1;  // The parts that the data is in, without regard to rails or ranks of a host.
    int replicas = 1;
  };

  /// From kHost on. Only two nodes of a level can differ from the rest.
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

  /// Lowers `until` to where that rank's part ends.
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

/// Every collective in which all ranks get the same, or which folds.
void throughButterfly(Schedule& schedule, const Problem& problem, Butterfly& butterfly, int rank);

}  // namespace allfold::detail
