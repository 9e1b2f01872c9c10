#include "progress/culprit.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "base/errors.h"

namespace allfold::detail {
namespace {

// Ranks that wait for the same culprit stall at about the same time, so a short search is enough to
// see them all time out.
constexpr int kLooks = 100;
constexpr std::chrono::milliseconds kLookEvery{5};

// If every rank that this one can observe is alive, it waits this long for another rank to report
// the culprit.
constexpr int kLooksForReport = 3 * kLooks;

/// A rank that this one can observe. A rank on this host shows that it is alive by its heartbeat,
/// and a remote rank by announcing its own timeout.
struct Suspect {
  int rank;
  int member = -1;
  uint64_t heartbeat = 0;
};

std::vector<Suspect> listSuspects(const HostGroup* host, Transport& network) {
  std::vector<Suspect> suspects;
  for (int rank = 0, member = 0; rank < network.size(); ++rank) {
    if (host != nullptr && member < host->size() && host->rankOf(member) == rank) {
      suspects.push_back({rank, member, host->heartbeatOf(member)});
      ++member;
    } else if (network.watches(rank)) {
      suspects.push_back({rank});
    }
  }
  std::erase_if(suspects, [&](const Suspect& suspect) { return suspect.rank == network.rank(); });
  return suspects;
}

int findCulprit(int awaited, const HostGroup* host, Transport& network) {
  std::vector<Suspect> silent = listSuspects(host, network);
  const bool seesAll = std::ssize(silent) + 1 == network.size();
  if (host == nullptr || host->size() < network.size()) {
    network.announceTimeout();
  }
  const auto showsLife = [&](const Suspect& suspect) {
    return suspect.member < 0 ? network.hasAnnouncedTimeout(suspect.rank)
                              : host->heartbeatOf(suspect.member) != suspect.heartbeat ||
                                    host->hasFinishedThisCall(suspect.member);
  };
  for (int look = 0;
       look < (silent.empty() ? kLooksForReport : kLooks) && (!seesAll || silent.size() > 1);
       ++look) {
    // Another rank may have finished this search.
    if (const int reported = network.reportedCulprit(); reported != Error::kNoRank) {
      return reported;
    }
    if (host != nullptr) {
      if (const int failed = host->failedRank(); failed != Error::kNoRank) {
        return failed;
      }
      host->beat();
    }
    std::this_thread::sleep_for(kLookEvery);
    std::erase_if(silent, showsLife);
  }
  return silent.empty() || std::ranges::count(silent, awaited, &Suspect::rank) > 0
             ? awaited
             : silent.front().rank;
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
  return error;  // Building a better error ran out of memory.
}

Error traceLoss(const Error& error, const HostGroup* host) noexcept try {
  const int known = host != nullptr ? host->failedRank() : Error::kNoRank;
  const bool knowsBetter =
      error.code() == ErrorCode::remote && known != Error::kNoRank && known != error.rank();
  return knowsBetter ? failureOf(known) : error;
} catch (...) {
  return error;
}

}  // namespace allfold::detail
