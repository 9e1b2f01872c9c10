// The algorithms: pure functions that append one rank's rounds to a schedule.
#pragma once

#include <allfold/communicator.h>

#include "schedule/schedule.h"
#include "schedule/topology.h"

namespace allfold::detail {

/// Everything that a schedule depends on, apart from the rank and the topology. It is the same on
/// all ranks.
struct Problem {
  Collective collective = Collective::allreduce;
  Algorithm algorithm = Algorithm::direct;  // Only allreduce has a choice.
  int base = 2;
  Mode mode = Mode::exact;
  int root = 0;
  size_t count = 0;
  size_t blockStride = 0;  // Between the ranks' blocks in reduceScatter and allgather.
  size_t elementSize = 1;

  Region input() const { return {Space::input, 0, count}; }
  Region output() const { return {Space::output, 0, count}; }
};

/// How many times the count the larger of a call's buffers has.
inline size_t blocksIn(Collective collective, int size) {
  const bool blocks =
      collective == Collective::reduceScatter || collective == Collective::allgather;
  return blocks ? static_cast<size_t>(size) : 1;
}

/// Replaces the contents of `schedule`.
void buildSchedule(Schedule& schedule, const Problem& problem, const Topology& topology, int rank);

/// Groups of `radix` ranks swap and fold whole buffers, level by level.
void radixExchange(Schedule& schedule, const Problem& problem, int rank, int size, int radix);

/// Groups of `radix` ranks split the buffer further at each level, then gather it in reverse.
void radixScatterGather(Schedule& schedule, const Problem& problem, int rank, int size, int radix);

void ring(Schedule& schedule, const Problem& problem, int rank, int size);

void hierarchical(Schedule& schedule, const Problem& problem, const Topology& topology, int rank);

void directReduceScatter(Schedule& schedule, const Problem& problem, int rank, int size);
void directAllgather(Schedule& schedule, const Problem& problem, int rank, int size);
void directReduce(Schedule& schedule, const Problem& problem, int rank, int size);
void directBroadcast(Schedule& schedule, const Problem& problem, int rank, int size);

}  // namespace allfold::detail
