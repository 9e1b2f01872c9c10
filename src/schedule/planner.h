// Chooses how to run a call. It uses only values that all ranks share, and integers, so every rank
// makes the same choice.
#pragma once

#include <cstdint>
#include <vector>

#include "base/memory.h"
#include "base/settings.h"
#include "schedule/algorithms.h"

namespace allfold::detail {

/// The inputs of all ranks together may be this large and still ride in a call's first exchange.
inline constexpr size_t kOpeningCapacity = 256 * kKiB;

/// What the lanes of a call may use together, with room for any rank to pack its segments.
inline constexpr size_t kScratchLimit = 20 * kMiB;

/// The radix of the first exchange.
inline constexpr int kOpeningRadix = 8;

struct Plan {
  Algorithm algorithm = Algorithm::direct;
  int base = 2;
  Mode mode = Mode::exact;

  /// Whether inputs that fit should ride in the first exchange, which then is the whole call.
  bool rides = false;

  /// The buffer is cut into segments of this many elements, and `lanes` are in flight at once.
  size_t segment = 1;
  size_t lanes = 1;
};

class Planner {
 public:
  Planner(const Topology& topology, Settings settings, bool logs)
      : topology_(topology), settings_(std::move(settings)), logs_(logs) {}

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
  Plan makePlan(const Key& key, const Reducer& reducer);
  uint64_t cost(const Problem& problem, const Reducer& reducer);
  uint64_t costOfRiding(const Problem& problem) const;
  void chooseSegments(Plan& plan, Problem problem, const Reducer& reducer);

  const Topology& topology_;
  Settings settings_;
  bool logs_;
  std::vector<std::pair<Key, Plan>> plans_;
  Schedule trial_;
};

}  // namespace allfold::detail
