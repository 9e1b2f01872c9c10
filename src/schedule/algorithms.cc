#include "schedule/algorithms.h"

#include "schedule/butterfly.h"

namespace allfold::detail {
namespace {

using Build = std::function<void(Schedule& schedule, int member)>;

Build butterflyOf(const Problem& problem, const ButterflyShape& shape, const Topology& topology) {
  return [&problem, butterfly = std::make_shared<Butterfly>(problem, shape, topology)](
             Schedule& schedule, int member) {
    throughButterfly(schedule, problem, *butterfly, member);
  };
}

Build namedAlgorithm(const Problem& problem, int size) {
  constexpr int kAll = 32;  // Levels.
  const auto overRanks = [&](const ButterflyShape& shape) {
    return butterflyOf(problem, shape, Topology::apart(size));
  };
  switch (problem.algorithm) {
    case Algorithm::direct:
      return overRanks({});
    case Algorithm::recursiveDoubling:
      return overRanks({2, kAll, 0});
    case Algorithm::halvingDoubling:
      return overRanks({2, kAll, kAll});
    case Algorithm::bcube:
      return overRanks({problem.shape.radix, kAll, kAll});
    default:
      return [size](Schedule& schedule, int member) { ring(schedule, member, size); };
  }
}

Build choose(const Problem& problem, const Topology& topology, int rank) {
  const Pattern& pattern = problem.pattern();
  if (problem.algorithm != Algorithm::hierarchical) {
    return namedAlgorithm(problem, topology.size());
  }
  if (topology.hostCount() > 1 && !pattern.isPairwise()) {
    return butterflyOf(problem, problem.shape, topology);
  }
  // On a flat host, staged slices are worth sharing out only for a fold. Even then, a root with a
  // single peer would copy as much to share the work as it does to fold everything itself.
  const bool isFlat = topology.hostTree().isFlat();
  if (!pattern.hasBlocks() && (!isFlat || problem.sharesWork || pattern.foldsForAll() ||
                               (pattern.folds && topology.size() > 2))) {
    return
        [&problem, tree = isFlat ? HostTree(topology.size()) : topology.hostTree()](
            Schedule& schedule, int member) { throughHostLevels(schedule, problem, tree, member); };
  }
  return [&problem, &topology, rank](Schedule& schedule, int member) {
    pairwise(schedule, problem, topology, member,
             member == rank ? topology.members(0, topology.hostCount())
                            : topology.members(topology.hostOf(rank)));
  };
}

}  // namespace

std::function<Schedule(int)> schedulesOf(const Problem& problem, const Topology& topology,
                                         int rank) {
  return [build = choose(problem, topology, rank)](int member) {
    Schedule schedule;
    build(schedule, member);
    return schedule;
  };
}

}  // namespace allfold::detail
