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
  /// Collective. `refusal` is this rank's error in reading its settings, if it had one. If any rank
  /// has a refusal, or the settings differ, the constructor throws on every rank.
  Roster(std::shared_ptr<Network> connected, Settings chosen, const ErrorText& refusal);

  /// For a simulation, which fills in the members itself instead of running a set-up.
  explicit Roster(Settings chosen) : settings(std::move(chosen)) {}

  /// Whether a communicator with `members` ranks on this host arranges them in a tree, by cache and
  /// NUMA node.
  bool usesLevels(size_t members) const;

  std::shared_ptr<Context> context = Context::ofThisProcess();
  std::shared_ptr<Network> network;
  Settings settings;
  WaitPolicy policy;  // The defaults, without any one communicator's callbacks.
  ThreadBudget threads;
  uint32_t id = 0;
  std::optional<Link> link;  // Only a simulation knows it beforehand.

  std::vector<int> hostLabels;  // By rank: the first rank that it shares memory with.

  // The remaining members matter only if this rank shares memory. The vectors are indexed by rank.
  std::shared_ptr<Arena> arena;
  std::unique_ptr<ProcessHandle> ownProcess;

  /// Empty unless all ranks on this host can read each other's memory.
  std::vector<ProcessHandle> processes;

  std::vector<CorePlace> cores;  // Only if usesLevels().
};

}  // namespace allfold::detail
