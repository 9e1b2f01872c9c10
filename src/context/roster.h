// What one set-up finds out about its ranks. All communicators of those ranks, or of some of them,
// share it, so that making one takes no further set-up.
#pragma once

#include <memory>
#include <vector>

#include "base/error_text.h"
#include "base/network.h"
#include "base/settings.h"
#include "context/context.h"
#include "shm/single_copy.h"
#include "topology/host_tree.h"

namespace allfold::detail {

struct Roster {
  /// Collective. `refusal` is this rank's reason not to take part, if it has one. That, and
  /// settings that differ, throw on every rank.
  Roster(std::shared_ptr<Network> connected, Settings chosen, const ErrorText& refusal);

  /// For a simulation, which knows all this and fills it in.
  explicit Roster(Settings chosen) : settings(std::move(chosen)) {}

  /// Whether so many of these ranks on this host use its caches and NUMA nodes as levels.
  bool usesLevels(size_t members) const;

  std::shared_ptr<Context> context = Context::ofThisProcess();
  std::shared_ptr<Network> network;
  Settings settings;
  WaitPolicy policy;  // With nothing that belongs to one communicator.
  ThreadBudget threads;
  uint32_t id = 0;
  std::optional<Link> link;  // Only a simulation knows it beforehand.

  std::vector<int> hostLabels;  // By rank: the first rank that it shares memory with.

  // The rest is set if this rank shares memory with others. The lists are by rank.
  std::shared_ptr<Arena> arena;
  std::unique_ptr<ProcessHandle> ownProcess;
  std::vector<ProcessHandle> processes;  // Empty unless all on this host can read each other.
  std::vector<CorePlace> cores;          // Only if usesLevels().
};

}  // namespace allfold::detail
