#include "schedule/planner.h"

#include <algorithm>
#include <set>

#include "base/bytes.h"
#include "base/text.h"
#include "schedule/butterfly.h"

namespace allfold::detail {
namespace {

// Beyond this delay, which is 0.25 ms, the ranks mostly wait even for a fast link.
constexpr uint32_t kLongDelay = 250'000;

// No node of a butterfly has more children than this, which bounds a rank's peers and the time to
// plan.
constexpr int kMostChildren = 64;

// Limits rails times ranks, which is the number of pieces that a host's ranks handle together in
// the first round of a call with a block for each rank.
constexpr int kMostHostPieces = 1 << 15;

// Counts share a plan if they have the same bit width and the same three leading bits.
constexpr size_t kPlansPerOctave = 4;

size_t sizeClassOf(size_t count) {
  const size_t shift = std::max<size_t>(std::bit_width(count - 1), 3) - 3;
  return shift * kPlansPerOctave + ((count - 1) >> shift);
}

size_t largestCountIn(size_t sizeClass) {
  const size_t shift = std::max<size_t>(sizeClass / kPlansPerOctave, 1) - 1;
  return (sizeClass - shift * kPlansPerOctave + 1) << shift;
}

// Returns the radices worth trying for a butterfly with `levels` levels: the one that makes the
// levels most even, and the powers of two, whose nodes are subtrees of the fixed reduction order. A
// butterfly with many levels is kept only if its top level is not much wider than the others.
std::set<int> radicesFor(int hosts, int levels) {
  constexpr int kFewLevels = 3;
  if (levels == 1) {
    return hosts <= kMostChildren ? std::set{2} : std::set<int>{};
  }
  std::set radices{radixFor(hosts, levels), 2, 4, 8, 16, 32, kMostChildren};
  std::erase_if(radices, [&](int radix) {
    int top = hosts;
    for (int level = 1; level < levels; ++level) {
      top = divideUp(top, radix);
    }
    return top == 1 || radix > kMostChildren ||
           top > (levels <= kFewLevels ? kMostChildren : 2 * radix);
  });
  return radices;
}

}  // namespace

bool Planner::needsLink(Collective collective, size_t blockBytes) {
  return blockBytes > (patternOf(collective).foldsForAll() ? 128 : kKiB);
}

bool Planner::isBottleneck(Link link) {
  return link.isSlow() || (!link.sharesCores && link.delay() > kLongDelay);
}

Plan Planner::plan(const ProgramKey& kind, size_t count, Link link) {
  const std::scoped_lock lock(mutex_);
  Menu& menu = menuFor(kind);
  auto choices = std::ranges::find(menu.choices, link, &Choices::link);
  if (choices == menu.choices.end()) {
    choices = menu.choices.insert(
        choices, {link, std::vector<std::optional<Plan>>(sizeClassOf(SIZE_MAX / 2) + 1)});
  }
  const size_t sizeClass = sizeClassOf(count);
  std::optional<Plan>& plan = choices->plans[sizeClass];
  if (!plan) {
    plan = choose(menu, largestCountIn(sizeClass), link);
  }
  return *plan;
}

Plan Planner::choose(const Menu& menu, size_t count, Link link) const {
  const DefaultFloatModes modes;
  const Prices prices(link);
  const Problem& problem = menu.kind.problem;
  Plan best;
  std::optional<double> least;
  for (const auto& [algorithm, levels, cost] : menu.candidates) {
    for (const ButterflyShape& shape : spreadsOf(menu, levels)) {
      if (const auto [length, time] = cost.cut(count, shape, prices); !least || time < *least) {
        least = time;
        best = {algorithm, shape, length};
      }
    }
  }
  const bool mayInline = count <= kMiB && !problem.compressed && menu.forced <= Algorithm::direct;
  best.inlines = mayInline && (topology_.hostCount() == 1 ||
                               costOfCarrying({topology_, link},
                                              {problem.collective, problem.mode, count,
                                               menu.kind.elementSize, menu.kind.partialSize},
                                              topology_, prices) < least);
  return best;
}

// Returns the variants of `shape` to try, which differ in their handlers and rails. A compressed
// call has only one, because its results depend on which rank compresses each value.
std::vector<ButterflyShape> Planner::spreadsOf(const Menu& menu, ButterflyShape shape) const {
  const Problem& problem = menu.kind.problem;
  const int perHost = topology_.largestHost();
  if (problem.compressed) {
    shape.rails = topology_.size() <= 8 ? perHost : 1;
    return {shape};
  }
  std::vector<ButterflyShape> shapes{shape};
  const bool isNamed =
      menu.forced != Algorithm::automatic && menu.forced != Algorithm::hierarchical;
  if (perHost == 1 || isNamed || problem.pattern().isPairwise()) {
    return shapes;
  }
  const int most = std::min(perHost, ButterflyShape::kMostHandlers);
  const bool cutsFiner = problem.pattern().hasBlocks() && shape.levels == 1;
  while (shape.rails < most) {
    shape.rails = std::min(2 * shape.rails, most);
    if (!cutsFiner || shape.rails * topology_.size() <= kMostHostPieces) {
      shapes.push_back(shape);
    }
  }
  shape.handlers = shape.rails = 1;
  shapes.push_back(shape);
  return shapes;
}

std::vector<ButterflyShape> Planner::shapesFor(const Problem& problem) const {
  const int hosts = topology_.hostCount();
  if (problem.compressed || problem.pattern().isPairwise() || hosts == 1) {
    return {{}};
  }
  std::vector<ButterflyShape> shapes;
  for (int levels = 1; levels <= log2ceil(hosts); ++levels) {
    for (const int radix : radicesFor(hosts, levels)) {
      // Splitting pays on the lowest levels, which have most of the data, or else on all.
      for (int splits = levels; splits >= (problem.pattern().hasBlocks() ? levels : 0); --splits) {
        if (splits <= 2 || splits >= levels - 1) {
          shapes.push_back({radix, levels, splits});
        }
      }
    }
  }
  return shapes;
}

Planner::Menu& Planner::menuFor(const ProgramKey& kind) {
  if (const auto found = std::ranges::find(menus_, kind, &Menu::kind); found != menus_.end()) {
    return *found;
  }
  const DefaultFloatModes modes;
  const bool serves = kind.problem.pattern().foldsForAll() && !kind.problem.compressed &&
                      (kind.problem.mode != Mode::exact || !reorders(forced_, forcedRadix_));
  Menu menu{kind, serves ? forced_ : Algorithm::automatic};
  const auto add = [&](Algorithm algorithm, const ButterflyShape& shape, const Topology& topology,
                       const Topology& hosts) {
    ProgramKey its = kind;
    its.problem.algorithm = algorithm;
    its.problem.shape = shape;
    menu.candidates.push_back({algorithm, shape, ProgramCost(its, topology, hosts)});
  };
  if (menu.forced == Algorithm::automatic) {
    const Topology hosts = Topology::apart(topology_.hostCount());
    for (const ButterflyShape& shape : shapesFor(kind.problem)) {
      add(Algorithm::hierarchical, shape, topology_, hosts);
    }
  } else if (menu.forced == Algorithm::hierarchical) {
    add(forced_, {}, topology_, Topology::apart(topology_.hostCount()));
  } else {
    const Topology ranks = Topology::apart(topology_.size());
    add(forced_, {forcedRadix_}, ranks, ranks);
  }
  return menus_.emplace_back(std::move(menu));
}

std::string describeAlgorithm(const Problem& problem, const Topology& topology) {
  const ButterflyShape& shape = problem.shape;
  const bool isHierarchical = topology.largestHost() > 1 || problem.compressed;
  if (problem.algorithm != Algorithm::hierarchical || topology.hostCount() == 1) {
    return algorithmText(problem.algorithm, shape.radix);
  }
  if (shape.levels == 1 && shape.splits == 1) {
    return isHierarchical ? "hierarchical" : "direct";
  }
  const Butterfly butterfly(problem, shape, topology);
  std::string radices;
  bool isBinary = true;
  for (const Butterfly::Node& node : butterfly.pathOf(0)) {
    if (node.level > Butterfly::kHost) {
      const size_t children = butterfly.childrenOf(node).size();
      radices += concat(radices.empty() ? "" : "x", children);
      isBinary = isBinary && children == 2;
    }
  }
  const bool splitsAll = shape.splits >= shape.levels;
  if (isBinary && !isHierarchical && problem.pattern().foldsForAll() &&
      (splitsAll || shape.splits == 0)) {
    return algorithmText(splitsAll ? Algorithm::halvingDoubling : Algorithm::recursiveDoubling, 2);
  }
  return concat(isHierarchical ? "hierarchical:" : "butterfly:", radices,
                splitsAll ? "" : concat(":split-", shape.splits));
}

}  // namespace allfold::detail
