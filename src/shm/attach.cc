#include "shm/attach.h"

#include <algorithm>
#include <numeric>

#include "shm/layout.h"
#include "topology/gather_all.h"

namespace allfold::detail {
namespace {

struct Outcome {
  bool attached;
  bool readsPeers;
};

void separateUnattached(std::vector<int>& leaders, const std::vector<Outcome>& outcomes) {
  for (size_t other = 0; other < leaders.size(); ++other) {
    if (!outcomes[other].attached || !outcomes[static_cast<size_t>(leaders[other])].attached) {
      leaders[other] = static_cast<int>(other);
    }
  }
}

}  // namespace

// The memory has a part for each proposed member, whether or not it manages to attach.
void attach(Attachment& result, Transport& network, const WaitPolicy& policy,
            const std::vector<Hello>& hellos, std::optional<DescriptorSocket> socket,
            bool singleCopy) {
  std::vector<int>& leaders = result.hostLabels = proposeLeaders(hellos);
  std::vector<int> alone(leaders.size());
  std::iota(alone.begin(), alone.end(), 0);
  if (leaders == alone) {
    return;
  }
  const auto rank = static_cast<size_t>(network.rank());
  const auto leader = static_cast<size_t>(leaders[rank]);
  std::vector<size_t> proposed;
  std::vector<uint64_t> followers;
  for (size_t other = leader; other < leaders.size(); ++other) {
    if (leaders[other] == leaders[rank]) {
      proposed.push_back(other);
      if (rank == leader && other != leader) {
        followers.push_back(hellos[other].socket);
      }
    }
  }
  const auto attempt = [&](auto step) {
    try {
      if (proposed.size() > 1 && socket && result.obstacle.empty()) {
        step();
      }
    } catch (const Error& error) {
      result.obstacle = reasonOf(error);
    }
  };

  result.ownProcess = ProcessHandle::make(singleCopy);
  attempt([&] {
    if (rank != leader) {
      socket->listenOnlyTo(hellos[leader].socket);
    }
    result.distributor.emplace(std::move(*socket), followers, hellos[leader].token)
        .offer(proposed.size() * kHostPartBytes);
  });
  const std::vector<ProcessHandle> processes = gatherFromAll(network, policy, *result.ownProcess);
  Outcome own{};
  attempt([&] {
    const auto part = static_cast<size_t>(std::ranges::find(proposed, rank) - proposed.begin());
    result.memory.emplace(result.distributor->take(), kHostPartBytes, proposed.size(), part);
    hostPartOf(result.memory->data(), part).startCounters();
    own = {true, singleCopy && std::ranges::all_of(proposed, [&](size_t other) {
                   return processes[other].probe(processes[rank]);
                 })};
  });
  std::vector<Outcome> outcomes;
  try {
    outcomes = gatherFromAll(network, policy, own);
  } catch (...) {
    // Other members may have finished. They would take this rank for dead when its lock goes.
    if (result.memory) {
      hostPartOf(result.memory->data(), 0).board.markFailed(network.culpritOf(currentError()));
    }
    throw;
  }

  bool allRead = true;
  for (size_t part = 0; part < proposed.size(); ++part) {
    if (const Outcome& outcome = outcomes[proposed[part]]; outcome.attached) {
      result.parts.push_back(part);
      result.processes.push_back(processes[proposed[part]]);
      allRead = allRead && outcome.readsPeers;
    }
  }
  result.processes.resize(allRead ? result.processes.size() : 0);
  separateUnattached(leaders, outcomes);
  if (std::ranges::count(leaders, leaders[rank]) == 1) {
    result.memory.reset();
    result.distributor.reset();
  }
}

}  // namespace allfold::detail
