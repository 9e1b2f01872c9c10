// Chooses the algorithm of a call, and the length of its segments. It uses only values that all
// ranks share, so every rank chooses the same algorithm.
#pragma once

#include <vector>

#include "base/settings.h"
#include "schedule/cost.h"

namespace allfold::detail {

struct Plan {
  Algorithm algorithm = Algorithm::hierarchical;
  int base = 2;

  /// Whether inputs that fit should travel in the handshake, which then is the whole call.
  bool inlines = false;

  bool isNew = false;  // The first for a size within a factor of two.
};

class Planner {
 public:
  Planner(const Topology& topology, const Settings& settings)
      : topology_(topology), settings_(settings) {}

  /// Whether a call is large enough for its plan to depend on the link.
  static bool needsLink(Collective collective, size_t blockBytes);

  void setLink(Link link);

  Plan plan(Collective collective, size_t count, const Reducer& reducer, Mode mode);

  /// The most elements in a unit. It may differ between hosts.
  size_t unitLimit(const Program& program) const;

  bool linkIsBottleneck() const;

 private:
  struct Candidate {
    Plan plan;
    Cost cost{};
  };

  /// The ways to run one kind of call, priced once for every count.
  struct Menu {
    ProgramKey key;
    std::vector<Candidate> candidates;
    Cost inlining;
    uint64_t sizesSeen = 0;  // A bit for each power of two.
  };

  std::vector<Candidate> candidatesFor(const Problem& problem) const;
  Menu& menuFor(const ProgramKey& key);

  const Topology& topology_;
  const Settings& settings_;
  Link link_ = Link::typical(13'000, 600);  // Until it is known: TCP at 10 to 25 Gbit/s.
  std::vector<Menu> menus_;
};

}  // namespace allfold::detail
