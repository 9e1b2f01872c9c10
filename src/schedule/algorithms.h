// The algorithms: pure functions that append one rank's rounds to a schedule.
#pragma once

#include "call/pattern.h"
#include "schedule/schedule.h"
#include "topology/topology.h"

namespace allfold::detail {

/// Everything that a schedule depends on, apart from the rank and the topology. It is the same on
/// all ranks.
struct Problem {
  Collective collective = Collective::allreduce;
  Algorithm algorithm = Algorithm::hierarchical;  // Only allreduce has a choice.
  int base = 2;
  Mode mode = Mode::exact;
  int root = 0;
  bool compressed = false;  // Then the algorithm is hierarchical, and the mode has no say.

  const Pattern& pattern() const { return patternOf(collective); }
  auto operator<=>(const Problem&) const = default;
};

Schedule buildSchedule(const Problem& problem, const Topology& topology, int rank);

/// Groups of `radix` ranks swap and fold whole buffers, level by level.
void radixExchange(Schedule& schedule, int rank, int size, int radix);

/// Groups of `radix` ranks split the buffer further at each level, then gather it in reverse.
void radixScatterGather(Schedule& schedule, int rank, int size, int radix);

void ring(Schedule& schedule, int rank, int size);

/// Any collective that folds.
void hierarchical(Schedule& schedule, const Problem& problem, const Topology& topology, int rank);

/// Allreduce, reduce and broadcast, if all ranks are on the host that `tree` describes.
void throughHostLevels(Schedule& schedule, const Problem& problem, const HostTree& tree, int rank);

/// Allreduce and reduce-scatter across hosts.
void compressed(Schedule& schedule, const Problem& problem, const Topology& topology, int rank);

/// Those in which each block has one getter.
void pairwise(Schedule& schedule, const Problem& problem, int rank, int size);

/// Those in which all ranks get every rank's block, or the root's.
void spreadFromAll(Schedule& schedule, const Topology& topology, int rank);
void spreadFromRoot(Schedule& schedule, const Topology& topology, int rank, int root);

/// Starts after `own`, so that no rank gets all its messages at once.
template <typename Visit>
void forEachOther(int own, int size, Visit visit) {
  for (int step = 1; step < size; ++step) {
    visit((own + step) % size);
  }
}

template <typename Visit>
void forEachNeighbour(const Topology& topology, int rank, Visit visit) {
  const std::span<const int> members = topology.members(topology.hostOf(rank));
  forEachOther(topology.indexOnHost(rank), static_cast<int>(members.size()),
               [&](int index) { visit(members[static_cast<size_t>(index)]); });
}

}  // namespace allfold::detail
