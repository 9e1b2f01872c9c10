// Finds out which rank was lost first. A rank that loses a peer fails and closes its own sockets,
// so soon every socket is closed. Only the order tells the cause from its effects.
#pragma once

#include <gloo/context.h>

#include <chrono>
#include <list>
#include <mutex>

#include "base/fork.h"
#include "base/text.h"
#include "progress/peer_monitor.h"

namespace allfold::detail {

/// Thread-safe. It sees only the connections for which there are TcpMembers.
class PeerWatch {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr auto kInterval = PeerMonitor::kInterval;

  /// Of `ranks`, or of all if there are none.
  explicit PeerWatch(::gloo::Context& context, std::span<const int> ranks = {});

  /// The first rank whose connection closed, or Error::kNoRank.
  int look();

  bool isClosed(int rank) const;

  /// The same error, but if it is about a lost connection it blames the first.
  Error explain(const Error& error);

  /// Before closing: lets the other ranks see the first loss, or reach their own timeouts, alone.
  void linger();

  void shutDown(int how) const noexcept;

 private:
  std::list<std::pair<int, BorrowedSocket>> sockets_;
  std::mutex mutex_;
  int firstLost_ = Error::kNoRank;
  Clock::time_point noticed_;
};

}  // namespace allfold::detail
