// Passes on the news of a lost rank, for a network on which each host watches only a few others.
//
// The ranks that watch the lost one may not make a call for a long time. So one background thread
// of the process polls on their behalf. The news only says which rank has gone; PeerMonitor decides
// whether that ends a call.
#pragma once

#include <memory>

#include "base/transport.h"

namespace allfold::detail {

class HostGroup;

class LossRelay {
 public:
  /// Only a host's first rank has a relay. `host` is null if that rank shares no memory.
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
