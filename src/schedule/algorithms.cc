#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

void buildFold(Schedule& schedule, const Problem& problem, const Topology& topology, int rank) {
  const int size = topology.size();
  switch (problem.algorithm) {
    case Algorithm::direct:
      radixScatterGather(schedule, rank, size, size);
      break;
    case Algorithm::recursiveDoubling:
      radixExchange(schedule, rank, size, 2);
      break;
    case Algorithm::halvingDoubling:
      radixScatterGather(schedule, rank, size, 2);
      break;
    case Algorithm::bcube:
      radixScatterGather(schedule, rank, size, problem.base);
      break;
    case Algorithm::ring:
    case Algorithm::segmentedRing:
      ring(schedule, rank, size);
      break;
    case Algorithm::automatic:
    case Algorithm::hierarchical:
      hierarchical(schedule, problem, topology, rank);
      break;
  }
}

}  // namespace

Schedule buildSchedule(const Problem& problem, const Topology& topology, int rank) {
  const Pattern& pattern = problem.pattern();
  Schedule schedule;
  if (problem.compressed) {
    compressed(schedule, problem, topology, rank);
  } else if (topology.hostCount() == 1 && !topology.hostTree().isFlat() && !pattern.scatters() &&
             !pattern.gathers() && problem.algorithm == Algorithm::hierarchical) {
    throughHostLevels(schedule, problem, topology.hostTree(), rank);
  } else if (pattern.folds) {
    buildFold(schedule, problem, topology, rank);
  } else if (pattern.scatters() || pattern.getters == Ranks::root) {
    pairwise(schedule, problem, rank, topology.size());
  } else if (pattern.givers == Ranks::all) {
    spreadFromAll(schedule, topology, rank);
  } else {
    spreadFromRoot(schedule, topology, rank, problem.root);
  }
  return schedule;
}

}  // namespace allfold::detail
