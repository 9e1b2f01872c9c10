#include "schedule/butterfly.h"

#include <numeric>

#include "base/bytes.h"

namespace allfold::detail {
namespace {

// If the last node of a level would be at least this many times smaller than the others, it is
// merged into its neighbour, whose links then carry up to 1/kMostImbalance more. On its own, the
// small node would soon have to send to all the holders of a large one.
constexpr int kMostImbalance = 8;

// A compressed call has at most this many holders, so that a slot has room for one codec block for
// each of them.
constexpr int kMostCompressedHolders = 1024;

}  // namespace

Butterfly::Butterfly(const Problem& problem, const ButterflyShape& shape, Topology topology)
    : pattern_(problem.pattern()),
      shape_(shape),
      topology_(std::move(topology)),
      slicesOnHost_(std::min(shape.handlers, topology_.largestHost())) {
  const int hosts = topology_.hostCount();
  if (pattern_.hasRoot()) {
    rootHost_ = topology_.hostOf(problem.root);
  }
  shape_.rails = std::min(shape.rails, slicesOnHost_);
  levels_.push_back({Kind::single, 1, hosts});
  for (int depth = 1; levels_.back().nodes > 1; ++depth) {
    // With only two hosts, splitting gains nothing for a call with a root, because there is no
    // third host to share the work.
    const bool splits =
        pattern_.hasBlocks() || (depth <= shape.splits && (!rootHost_ || hosts > 2));
    addLevel(splits      ? Kind::split
             : rootHost_ ? Kind::single
                         : Kind::exchange,
             depth == shape.levels, problem.compressed ? kMostCompressedHolders : INT32_MAX);
  }
  if (pattern_.hasBlocks()) {
    levels_.back().kind = Kind::blocks;
    // With a single level, a host's ranks can share the work on its own blocks only if those are
    // cut finer.
    if (top() == kHost + 1) {
      slicesOnHost_ = std::clamp(hosts * shape_.rails, slicesOnHost_, topology_.size());
    }
    holdsOwnBlocks_ =
        topology_.largestHost() == 1 || (slicesOnHost_ == topology_.size() && !hasGroups());
  }
  units_ = countUnits();
}

void Butterfly::addLevel(Kind kind, bool isTop, int mostHolders) {
  const int hosts = topology_.hostCount();
  const Level below = levels_.back();
  const int width = isTop || below.nodes <= shape_.radix ? hosts : below.width * shape_.radix;
  const int nodes = hosts / width + (hosts % width * kMostImbalance > width ? 1 : 0);
  Level& level = levels_.emplace_back(Level{kind, width, nodes, below.regular});
  if (kind != Kind::single) {
    level.regular.count = shape_.radix;
    (kind == Kind::split ? level.regular.slices : level.regular.replicas) *= shape_.radix;
  } else {
    level.regular.count = 1;
  }
  const int most = nodes > 1 ? shape_.radix : mostHolders;
  level.last = findHolders(nodes - 1, most);
  if (rootHost_) {
    level.withRoot = findHolders(indexOf(top(), *rootHost_), most);
  }
}

// Chooses the children that hold the data of node `index` on the level that was just added.
Butterfly::Holders Butterfly::findHolders(int index, int mostHolders) const {
  const int below = top() - 1;
  const Node node = nodeAt(top(), index);
  const int first = indexOf(below, node.first);
  const int last = indexOf(below, node.end - 1);
  const Kind kind = levels_.back().kind;
  // The child with the root is treated specially only in a `single` level, or if all levels split.
  // Below a level that does not split, other links carry several buffers too, so sparing the root's
  // link gains nothing.
  const bool hasRoot = rootHost_ >= node.first && rootHost_ < node.end &&
                       (kind == Kind::single || shape_.splits >= shape_.levels);
  const int root = hasRoot ? indexOf(below, rootHost_.value_or(0)) : INT32_MAX;
  const auto alone = [&](int child) {
    const Holders its = holdersOf(below, child);
    return Holders{child, 1, INT32_MAX, its.slices, its.replicas};
  };
  if (kind == Kind::single) {
    return alone(hasRoot ? root : first);
  }
  Holders holders = levelAt(below).regular;
  const Holders ofLast = alone(last);
  const bool lastIsShort =
      last != root && ofLast.slices * ofLast.replicas < holders.slices * holders.replicas;
  holders.first = first;
  holders.count =
      std::min(last + 1 - first - (lastIsShort ? 1 : 0) - (hasRoot ? 1 : 0), mostHolders);
  holders.skipped = root;
  if (holders.count == 0) {
    return hasRoot && alone(root).slices > ofLast.slices ? alone(root) : ofLast;
  }
  (kind == Kind::split ? holders.slices : holders.replicas) *= holders.count;
  return holders;
}

Butterfly::Holders Butterfly::holdersOf(int level, int index) const {
  const Level& its = levelAt(level);
  if (rootHost_ && index == indexOf(level, *rootHost_)) {
    return its.withRoot;
  }
  if (index + 1 == its.nodes) {
    return its.last;
  }
  Holders holders = its.regular;
  holders.first = index * shape_.radix;
  holders.skipped = INT32_MAX;
  return holders;
}

// Chooses how many units the data is cut into. Where the number of parts does not divide the units
// evenly, each part must get several units, or one part could be twice as long as another.
uint32_t Butterfly::countUnits() const {
  if (pattern_.hasBlocks()) {
    return static_cast<uint32_t>(topology_.size());
  }
  int units = levels_.back().last.slices * shape_.rails;
  units = std::min(std::lcm(units, slicesOnHost_), units * divideUp(4 * slicesOnHost_, units));
  for (const Level& level : levels_) {
    for (const Holders& holders : {level.last, level.withRoot}) {
      if (const int parts = holders.slices * shape_.rails; units % parts != 0) {
        units *= divideUp(16 * std::min(holders.slices, shape_.radix) * shape_.rails, units);
      }
    }
  }
  return static_cast<uint32_t>(units);
}

int Butterfly::indexOf(int level, int host) const {
  return std::min(host / levelAt(level).width, levelAt(level).nodes - 1);
}

Butterfly::Node Butterfly::nodeAt(int level, int index) const {
  const Level& its = levelAt(level);
  return {level, index * its.width,
          index + 1 == its.nodes ? topology_.hostCount() : (index + 1) * its.width};
}

std::vector<Butterfly::Node> Butterfly::pathOf(int rank) const {
  const int position = topology_.positionOf(rank);
  const int host = topology_.hostOf(rank);
  std::vector<Node> path{{kRank, position, position + 1}};
  if (hasGroups()) {
    const int first = position - topology_.indexOnHost(rank) % ButterflyShape::kMostHandlers;
    path.push_back({kGroup, first,
                    std::min(first + ButterflyShape::kMostHandlers, topology_.startOf(host + 1))});
  }
  for (int level = kHost; level <= top(); ++level) {
    path.push_back(nodeAt(level, indexOf(level, host)));
  }
  return path;
}

std::vector<Butterfly::Node> Butterfly::childrenOf(const Node& node) const {
  std::vector<Node> children;
  if (node.level > kHost) {
    for (int host = node.first; host < node.end; host = children.back().end) {
      children.push_back(nodeAt(node.level - 1, indexOf(node.level - 1, host)));
    }
    return children;
  }
  const int first = node.level == kHost ? topology_.startOf(node.first) : node.first;
  const int end = first + static_cast<int>(ranksOf(node).size());
  const int level = node.level == kHost && hasGroups() ? kGroup : kRank;
  for (int position = first; position < end; position = children.back().end) {
    children.push_back(
        {level, position,
         std::min(position + (level == kGroup ? ButterflyShape::kMostHandlers : 1), end)});
  }
  return children;
}

std::span<const int> Butterfly::ranksOf(const Node& node) const {
  if (node.level >= kHost) {
    return topology_.members(node.first, node.end);
  }
  return topology_.members(0, topology_.hostCount())
      .subspan(static_cast<size_t>(node.first), static_cast<size_t>(node.end - node.first));
}

bool Butterfly::contains(const Node& node, int rank) const {
  const int place = node.level >= kHost ? topology_.hostOf(rank) : topology_.positionOf(rank);
  return place >= node.first && place < node.end;
}

bool Butterfly::movesUp(int level) const {
  if (level <= kHost) {
    return topology_.largestHost() > 1;
  }
  return pattern_.folds || levelAt(level).kind != Kind::single;
}

bool Butterfly::movesDown(int level) const {
  if (level <= kHost) {
    return topology_.largestHost() > 1;
  }
  const Level& its = levelAt(level);
  if (its.kind == Kind::exchange) {
    return its.last.first + its.last.count < levelAt(level - 1).nodes;
  }
  return !pattern_.folds || its.kind != Kind::single;
}

int Butterfly::replicasOf(const Node& node) const {
  return node.level > kHost && node.level <= top()
             ? holdersOf(node.level, indexOf(node.level, node.first)).replicas
             : 1;
}

std::optional<int> Butterfly::firstReplicaIn(const Node& node, const Node& child) const {
  if (node.level <= kHost || levelAt(node.level).kind != Kind::exchange) {
    return std::nullopt;
  }
  const Holders holders = holdersOf(node.level, indexOf(node.level, node.first));
  const int digit = indexOf(child.level, child.first) - holders.first;
  return digit < holders.count ? std::optional(digit * replicasOf(child)) : std::nullopt;
}

int Butterfly::sliceOf(size_t unit, int slices, size_t& until) const {
  const auto count = static_cast<size_t>(slices);
  const size_t slice = ((unit + 1) * count - 1) / units_;
  until = std::min(until, (slice + 1) * units_ / count);
  return static_cast<int>(slice);
}

int Butterfly::holderOf(const Node& node, int replica, size_t unit, size_t& until) const {
  const auto block = static_cast<int>(unit);
  if (node.level > top()) {
    until = unit + 1;
    return topology_.rankAt(block);
  }
  int first = node.first;
  int size = node.end - node.first;
  if (node.level >= kHost) {
    int index = indexOf(node.level, node.first);
    for (int level = node.level; level > kHost; --level) {
      if (levelAt(level).kind == Kind::blocks) {
        index = topology_.hostOf(topology_.rankAt(block));
        until = std::min(until, static_cast<size_t>(topology_.startOf(index + 1)));
        break;
      }
      const Holders holders = holdersOf(level, index);
      index = holders.first;
      if (holders.count > 1 && levelAt(level).kind == Kind::split) {
        index += sliceOf(unit, holders.slices * shape_.rails, until) % holders.count;
      } else if (holders.count > 1) {
        index += replica / (holders.replicas / holders.count);
        replica %= holders.replicas / holders.count;
      }
      index += index >= holders.skipped ? 1 : 0;
    }
    first = topology_.startOf(index);
    size = topology_.startOf(index + 1) - first;
  }
  if (node.level == kRank) {
    return topology_.rankAt(first);
  }
  const int slice = sliceOf(unit, slicesOnHost_, until);
  if (holdsOwnBlocks_ && block >= first && block < first + size && size > 1) {
    return topology_.rankAt(block);
  }
  const int skipped =
      slice % divideUp(size, ButterflyShape::kMostHandlers) * ButterflyShape::kMostHandlers;
  return topology_.rankAt(first + skipped +
                          slice % std::min(size - skipped, ButterflyShape::kMostHandlers));
}

const std::vector<Subtree>& Butterfly::subtreesOf(const Node& node) {
  const auto [entry, isNew] = subtrees_.try_emplace({node.level, node.first});
  std::vector<Subtree>& subtrees = entry->second;
  const auto add = [&](int first, int end) {
    for (auto leaf = static_cast<uint32_t>(first); std::cmp_less(leaf, end);) {
      subtrees.push_back({leaf, subtreeEnd<uint32_t>(leaf, end, topology_.size())});
      leaf = subtrees.back().end;
    }
  };
  const std::span<const int> members = ranksOf(node);
  if (isNew && topology_.isContiguous()) {
    add(members.front(), members.back() + 1);
  } else if (isNew) {
    std::vector<int> ranks(members.begin(), members.end());
    std::ranges::sort(ranks);
    for (size_t first = 0, end = 1; first < ranks.size(); ++end) {
      if (end == ranks.size() || ranks[end] != ranks[end - 1] + 1) {
        add(ranks[std::exchange(first, end)], ranks[end - 1] + 1);
      }
    }
  }
  return subtrees;
}

}  // namespace allfold::detail
