// Passes on the news of a lost rank, for a network on which each host watches only a few others.
//
// The ranks that watch the lost one may not be in a call for a long time. So one thread of the
// process looks for them. The news only tells the others who has gone: PeerMonitor decides whether
// that ends a call.
#pragma once

#include <memory>

#include "base/transport.h"

namespace allfold::detail {

class HostGroup;

class LossRelay {
 public:
  /// For a host's first rank. `host` is null if that shares no memory.
  LossRelay(Transport& network, const HostGroup* host);
  LossRelay(const LossRelay&) = delete;
  LossRelay& operator=(const LossRelay&) = delete;
  ~LossRelay();

 private:
  class Thread;

  void passOn() noexcept;

  Transport& network_;
  const HostGroup* host_;
  int nextMember_ = 0;
  std::shared_ptr<Thread> thread_;
};

}  // namespace allfold::detail
