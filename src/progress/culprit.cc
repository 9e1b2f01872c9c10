#include "progress/culprit.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <vector>

namespace allfold::detail {
namespace {

// Ranks that one rank holds up stall at about the same time, so their timeouts lie close together.
constexpr int kLooks = 100;
constexpr std::chrono::milliseconds kLookEvery{5};

// A rank of this host shows life by its heartbeat, and any other by reaching its own timeout.
int findCulprit(int awaited, const HostGroup* host, Transport& network) {
  std::vector<int> silent(static_cast<size_t>(network.size()));
  std::iota(silent.begin(), silent.end(), 0);
  std::erase(silent, network.rank());

  std::vector<int> members;  // Their ranks.
  std::vector<uint64_t> heartbeats;
  for (int member = 0; host != nullptr && member < host->size(); ++member) {
    members.push_back(host->rankOf(member));
    heartbeats.push_back(host->heartbeatOf(member));
  }
  const bool announced = std::ssize(members) < network.size() && network.announceTimeout();
  const auto showsLife = [&](int rank) {
    if (announced && network.hasAnnouncedTimeout(rank)) {
      return true;
    }
    const auto member = static_cast<size_t>(std::ranges::find(members, rank) - members.begin());
    if (member == members.size()) {
      return !announced && rank != awaited;  // Nothing speaks against it, and it cannot be asked.
    }
    const auto index = static_cast<int>(member);
    return host->heartbeatOf(index) != heartbeats[member] || host->hasFinishedThisCall(index);
  };

  for (int look = 0; look < kLooks && silent.size() > 1; ++look) {
    if (host != nullptr) {
      if (const int failed = host->failedRank(); failed != Error::kNoRank) {
        return failed;  // Another member has finished this search.
      }
      host->beat();
    }
    std::this_thread::sleep_for(kLookEvery);
    std::erase_if(silent, showsLife);
  }
  return silent.empty() || std::ranges::count(silent, awaited) > 0 ? awaited : silent.front();
}

}  // namespace

Error traceTimeout(const Error& error, const HostGroup* host, Transport& network) noexcept try {
  if (network.size() == 2) {
    return error;  // There is no third rank to look for.
  }
  const int culprit = findCulprit(error.rank(), host, network);
  return culprit == error.rank() || culprit == network.rank()
             ? error
             : Error(error.code(), concat(reasonOf(error), ", which rank ", culprit, " holds up"),
                     culprit);
} catch (...) {
  return error;  // There is no memory to do better.
}

}  // namespace allfold::detail
