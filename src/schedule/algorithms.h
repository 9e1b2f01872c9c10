// The algorithms: pure functions that append one rank's rounds to a schedule.
#pragma once

#include <functional>

#include "call/pattern.h"
#include "schedule/schedule.h"
#include "topology/topology.h"

namespace allfold::detail {

/// Of a Butterfly. The default crosses the network once in each direction.
struct ButterflyShape {
  /// Beyond so many ranks, a host folds in groups first, so that its messages stay long.
  static constexpr int kMostHandlers = 16;

  int radix = 2;
  int levels = 1;  // Between hosts, at most. The last one has all the nodes that are left.
  int splits = 1;  // So many of the lowest of those split the data.

  int handlers = kMostHandlers;  // The ranks of a host that share its data, at most.

  /// The data is cut into so many parts, which climb side by side. More of them spread a host's
  /// receiving over more of its handlers, in shorter messages.
  int rails = 1;

  auto operator<=>(const ButterflyShape&) const = default;
};

/// Everything that a schedule depends on, apart from the rank and the topology. It is the same on
/// all ranks.
struct Problem {
  Collective collective = Collective::allreduce;
  Algorithm algorithm = Algorithm::hierarchical;  // Any other is for allreduce, and ignores hosts.
  ButterflyShape shape{};                         // Of which bcube takes the radix, and no more.
  Mode mode = Mode::exact;                        // Relaxed if any order will do.
  int root = 0;
  bool compressed = false;  // Then the shape has one level, and the mode has no say.

  /// For a reduce or broadcast on one host: whether each rank takes a slice of the work, even where
  /// passing staged slices on would cost more than that saves.
  bool sharesWork = false;

  const Pattern& pattern() const { return patternOf(collective); }
  auto operator<=>(const Problem&) const = default;
};

/// Gives the schedule of any rank of one host. Those of the others than `rank` itself may leave out
/// messages that go straight from a buffer to another host. It refers to its arguments.
std::function<Schedule(int member)> schedulesOf(const Problem& problem, const Topology& topology,
                                                int rank);

void ring(Schedule& schedule, int rank, int size);

/// Allreduce, reduce and broadcast, if all ranks are on the host that `tree` describes.
void throughHostLevels(Schedule& schedule, const Problem& problem, const HostTree& tree, int rank);

/// Every block goes straight to the ranks that get it, of those in `peers`.
void pairwise(Schedule& schedule, const Problem& problem, const Topology& topology, int rank,
              std::span<const int> peers);

}  // namespace allfold::detail
