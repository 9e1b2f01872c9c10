// Decides when the loss of a rank ends the current call, even if this rank is waiting for a
// different one. The host's file locks and the network's connections only report who has gone.
#pragma once

#include <allfold/config.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "base/transport.h"

namespace allfold::detail {

class HostGroup;

class ALLFOLD_API PeerMonitor {
 public:
  /// How often a waiting rank checks for lost peers.
  static constexpr std::chrono::milliseconds kInterval{50};

  /// Must come before any other call. `host` is null if this rank shares no memory.
  void watch(const HostGroup* host) { host_ = host; }

  /// Called before a wait sleeps. Throws if a failed or lost rank keeps the call from completing.
  void check(Transport& network);

  /// Like check(), but from another thread while the rank is blocked in `network`. Returns the rank
  /// at fault, or Error::kNoRank.
  int checkFromOutside(Transport& network);

  // These mark the start and end of a handshake between hosts. Relaxed: the number guards no data.
  void enterHandshake() { handshake_.store(++handshakes_, std::memory_order_relaxed); }
  void leaveHandshake() { handshake_.store(0, std::memory_order_relaxed); }

 private:
  using Clock = std::chrono::steady_clock;

  int firstLost(Transport& network) const;

  /// Whether the call must fail, given the result of firstLost().
  bool isFatal(int lost);

  const HostGroup* host_ = nullptr;
  Clock::time_point nextCheck_;
  uint64_t handshakes_ = 0;
  std::atomic<uint64_t> handshake_{0};  // The number of the running handshake between hosts, or 0.
  std::mutex mutex_;
  uint64_t doubted_ = 0;
  Clock::time_point doubtedSince_;
};

}  // namespace allfold::detail
