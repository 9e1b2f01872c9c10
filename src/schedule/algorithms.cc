#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

void buildAllreduce(Schedule& schedule, const Problem& problem, const Topology& topology,
                    int rank) {
  const int size = topology.size();
  switch (problem.algorithm) {
    case Algorithm::automatic:
    case Algorithm::direct:
      radixScatterGather(schedule, problem, rank, size, size);
      break;
    case Algorithm::recursiveDoubling:
      radixExchange(schedule, problem, rank, size, 2);
      break;
    case Algorithm::halvingDoubling:
      radixScatterGather(schedule, problem, rank, size, 2);
      break;
    case Algorithm::bcube:
      radixScatterGather(schedule, problem, rank, size, problem.base);
      break;
    case Algorithm::ring:
    case Algorithm::segmentedRing:
      ring(schedule, problem, rank, size);
      break;
    case Algorithm::hierarchical:
      hierarchical(schedule, problem, topology, rank);
      break;
  }
}

}  // namespace

void buildSchedule(Schedule& schedule, const Problem& problem, const Topology& topology, int rank) {
  schedule.clear();
  switch (problem.collective) {
    case Collective::reduceScatter:
      directReduceScatter(schedule, problem, rank, topology.size());
      break;
    case Collective::allgather:
      directAllgather(schedule, problem, rank, topology.size());
      break;
    case Collective::reduce:
      directReduce(schedule, problem, rank, topology.size());
      break;
    case Collective::broadcast:
      directBroadcast(schedule, problem, rank, topology.size());
      break;
    default:
      buildAllreduce(schedule, problem, topology, rank);
      break;
  }
}

}  // namespace allfold::detail
