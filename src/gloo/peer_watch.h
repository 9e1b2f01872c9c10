// Finds out which rank was lost first during a set-up, from the sockets of the caller's context. A
// rank that loses a peer fails and closes its own, so soon every socket is closed. Only the order
// tells the cause from its effects.
#pragma once

#include <gloo/context.h>

#include <chrono>
#include <list>

#include "base/fork.h"
#include "base/text.h"
#include "progress/peer_monitor.h"

namespace allfold::detail {

/// Watches only the TCP connections, for which TcpMembers::of() succeeds.
class PeerWatch {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr auto kInterval = PeerMonitor::kInterval;

  explicit PeerWatch(::gloo::Context& context);

  /// The first rank whose connection closed, or Error::kNoRank.
  int look();

  /// Returns `error`, or for a lost connection an error that blames the first rank that was lost.
  Error explain(const Error& error);

  /// Waits before this rank closes its sockets, so that the other ranks first see the original
  /// loss, or reach their own timeouts.
  void linger();

 private:
  std::list<std::pair<int, BorrowedSocket>> sockets_;
  int firstLost_ = Error::kNoRank;
  Clock::time_point noticed_;
};

}  // namespace allfold::detail
