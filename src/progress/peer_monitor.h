// Decides when a rank that has gone ends the current call, whoever this rank is waiting for. The
// host's locks and the network's connections only say who has gone.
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
  /// How often a waiting rank looks.
  static constexpr std::chrono::milliseconds kInterval{50};

  /// Before any other call. `host` is null if this rank shares no memory.
  void watch(const HostGroup* host) { host_ = host; }

  /// Before a wait sleeps. Throws if the call cannot end.
  void check(Transport& network);

  /// The same from another thread, for a rank that is blocked in `network`. Returns the rank at
  /// fault, or Error::kNoRank.
  int checkFromOutside(Transport& network);

  // Relaxed: they carry no data.
  void enterHandshake() { handshake_.store(++handshakes_, std::memory_order_relaxed); }
  void leaveHandshake() { handshake_.store(0, std::memory_order_relaxed); }

 private:
  using Clock = std::chrono::steady_clock;

  int firstLost(Transport& network) const;

  /// Whether to give up, if `lost` is from that.
  bool isFatal(int lost);

  const HostGroup* host_ = nullptr;
  Clock::time_point nextCheck_;
  uint64_t handshakes_ = 0;
  std::atomic<uint64_t> handshake_{0};  // Its number, while in one that crosses the network.
  std::mutex mutex_;
  uint64_t doubted_ = 0;
  Clock::time_point doubtedSince_;
};

}  // namespace allfold::detail
