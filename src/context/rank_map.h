// Which of a roster's ranks a communicator has, and what follows from that alone. Communicators
// with the same ranks in the same order share one.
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

  /// For ranks in one process, which share what they can. No other communicator can be made of it.
  RankMap(std::shared_ptr<const Roster> of, Topology all, int own, std::shared_ptr<Planner> shared)
      : roster(std::move(of)),
        rank(own),
        topology(std::move(all)),
        planner(std::move(shared)),
        programs(topology, own) {}

  bool describes(std::span<const Card> cards) const {
    return std::ranges::equal(ranks, cards, {}, {}, &Card::rank);
  }

  /// The ranks on this one's host.
  std::span<const int> members() const { return topology.members(topology.hostOf(rank)); }

  std::shared_ptr<const Roster> roster;
  std::vector<int> ranks;  // In the roster.
  uint64_t identity = 0;   // A digest of the roster and those, which is the same on all of them.
  int rank;
  Topology topology;
  std::vector<ProcessHandle> processes;  // By member. Empty unless all can read each other.
  std::shared_ptr<Planner> planner;
  ProgramCache programs;
};

}  // namespace allfold::detail
