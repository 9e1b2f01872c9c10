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
  size_t segmentCount = 0;  // The most elements of each block in a segment, if memory allows.

  /// Whether inputs that fit should travel in the handshake, which then is the whole call.
  bool inlines = false;
};

/// Until a link is known: TCP at 10 to 25 Gbit/s.
inline constexpr Link kAssumedLink{25'000, 6'000, 600};

/// Thread-safe, since communicators with the same ranks share one.
class Planner {
 public:
  Planner(Topology topology, const Settings& settings)
      : topology_(std::move(topology)),
        forced_(settings.algorithm),
        forcedRadix_(settings.bcubeBase) {}

  /// Whether a call is large enough for its plan to depend on the link.
  static bool needsLink(Collective collective, size_t blockBytes);

  /// Whether the ranks mostly wait for it.
  static bool isBottleneck(Link link);

  /// `kind` has neither an algorithm nor a root yet.
  Plan plan(const ProgramKey& kind, size_t count, Link link);

 private:
  struct Candidate {
    Algorithm algorithm;
    ButterflyShape shape;
    ProgramCost cost;
  };

  /// The best for each size that has come up on one link, at four sizes for each power of two.
  struct Choices {
    Link link;
    std::vector<std::optional<Plan>> plans;
  };

  /// The ways to run one kind of call.
  struct Menu {
    ProgramKey kind;
    Algorithm forced;  // The one that the settings name, if it serves this kind.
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

/// For people.
std::string describeAlgorithm(const Problem& problem, const Topology& topology);

}  // namespace allfold::detail
