// Which of a roster's ranks a communicator has, and what depends only on that: topology, planner
// and cached programs. Communicators with the same ranks in the same order can share one map.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "context/roster.h"
#include "schedule/planner.h"
#include "schedule/program_cache.h"
#include "topology/topology.h"

namespace allfold::detail {

struct RankMap {
  /// `own` is this rank's index in `cards`.
  RankMap(std::shared_ptr<const Roster> of, std::span<const Card> cards, int own);

  /// For simulated ranks in one process, which share a planner. No further communicator can be
  /// derived from such a map.
  RankMap(std::shared_ptr<const Roster> of, Topology all, int own, std::shared_ptr<Planner> shared)
      : roster(std::move(of)),
        rank(own),
        topology(std::move(all)),
        planner(std::move(shared)),
        programs(topology, own) {}

  bool describes(std::span<const Card> cards) const {
    return std::ranges::equal(ranks, cards, {}, {}, &Card::rank);
  }

  /// The ranks on this rank's host.
  std::span<const int> members() const { return topology.members(topology.hostOf(rank)); }

  std::shared_ptr<const Roster> roster;
  std::vector<int> ranks;  // By rank in the communicator: the rank in the roster.
  uint64_t identity = 0;   // A digest of the roster's id and `ranks`, equal on all ranks.
  int rank;
  Topology topology;

  /// By index on this host. Empty unless all ranks on the host can read each other's memory.
  std::vector<ProcessHandle> processes;

  std::shared_ptr<Planner> planner;
  ProgramCache programs;
};

}  // namespace allfold::detail
