// Chooses the algorithm of a call. It uses only values that all ranks share, and integers, so every
// rank makes the same choice.
#pragma once

#include <vector>

#include "base/settings.h"
#include "schedule/program.h"

namespace allfold::detail {

struct Plan {
  Algorithm algorithm = Algorithm::hierarchical;
  int base = 2;

  /// Whether inputs that fit should travel in the handshake, which then is the whole call.
  bool inlines = false;

  bool isNew = false;  // The first time that it is given out.
};

class Planner {
 public:
  Planner(const Topology& topology, const Settings& settings)
      : topology_(topology), settings_(settings) {}

  /// Calls within a factor of two in size share a plan, which is made once.
  Plan plan(Collective collective, size_t count, const Reducer& reducer, Mode mode);

 private:
  struct Key {
    Collective collective;
    int sizeClass;
    size_t elementSize;
    size_t partialSize;
    Mode mode;

    bool operator==(const Key&) const = default;
  };

  std::vector<Plan> candidatesFor(const Key& key) const;
  Plan makePlan(const Key& key) const;
  uint64_t cost(const ProgramKey& key, size_t count) const;
  uint64_t costOfInlining(const Pattern& pattern, uint64_t blockBytes) const;

  const Topology& topology_;
  const Settings& settings_;
  std::vector<std::pair<Key, Plan>> plans_;
};

}  // namespace allfold::detail
