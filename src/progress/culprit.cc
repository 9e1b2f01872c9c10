#include "progress/culprit.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "base/errors.h"

namespace allfold::detail {
namespace {

// Ranks that one rank holds up stall at about the same time, so their timeouts lie close together.
constexpr int kLooks = 100;
constexpr std::chrono::milliseconds kLookEvery{5};

// A rank that sees only ranks that are alive gives the others this long to name the culprit.
constexpr int kLooksForReport = 3 * kLooks;

/// A rank whose life this one can see. A member of this host shows it by its heartbeat, and any
/// other by reaching its own timeout.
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
  return error;  // There is no memory to do better.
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
