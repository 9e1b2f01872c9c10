// Chooses how a call runs between hosts: in the handshake, or on which butterfly and in what
// segments. It uses only values that all ranks share, so every rank chooses the same.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "base/settings.h"
#include "schedule/cost.h"

namespace allfold::detail {

struct Plan {
  Algorithm algorithm = Algorithm::hierarchical;
  ButterflyShape shape{};
  size_t segmentElements = 0;  // The most elements of each block in a segment, if memory allows.

  /// Whether inputs that fit should travel in the handshake, which then is the whole call.
  bool inlines = false;
};

/// The link to assume until it has been measured: TCP at 10 to 25 Gbit/s.
inline constexpr Link kAssumedLink{25'000, 6'000, 600};

/// Chooses plans and caches them. It is thread-safe, because communicators with the same ranks
/// share one Planner.
class Planner {
 public:
  Planner(Topology topology, const Settings& settings)
      : topology_(std::move(topology)),
        forced_(settings.algorithm),
        forcedRadix_(settings.bcubeBase) {}

  /// Whether a call is large enough for its plan to depend on the link.
  static bool needsLink(Collective collective, size_t blockBytes);

  /// Whether `link` is so slow, or its delay so long, that the ranks mostly wait for it.
  static bool isBottleneck(Link link);

  /// Returns the best plan for `count` elements on `link`. The algorithm and the root in `kind`
  /// must not be set yet.
  Plan plan(const ProgramKey& kind, size_t count, Link link);

 private:
  struct Candidate {
    Algorithm algorithm;
    ButterflyShape shape;
    ProgramCost cost;
  };

  /// The plans chosen so far for one link, by size class. There are four classes for each power of
  /// two.
  struct Choices {
    Link link;
    std::vector<std::optional<Plan>> plans;
  };

  /// The ways to run one kind of call.
  struct Menu {
    ProgramKey kind;
    Algorithm forced;  // The algorithm that the settings force, if it applies to this kind.
    std::vector<Candidate> candidates{};
    std::vector<Choices> choices{};
  };

  Menu& menuFor(const ProgramKey& kind);
  std::vector<ButterflyShape> shapesFor(const Problem& problem) const;
  std::vector<ButterflyShape> spreadsOf(const Menu& menu, ButterflyShape shape) const;
  Plan choose(const Menu& menu, size_t count, Link link) const;

  Topology topology_;
  Algorithm forced_;
  int forcedRadix_;
  std::mutex mutex_;
  std::vector<Menu> menus_;
};

/// Returns a human-readable name for the algorithm and its shape, such as "butterfly:8x8x4".
std::string describeAlgorithm(const Problem& problem, const Topology& topology);

}  // namespace allfold::detail
