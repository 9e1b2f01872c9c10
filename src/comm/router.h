// Runs a checked call on host memory: in the handshake if it is small, and otherwise as a program.
#pragma once

#include <optional>
#include <string>

#include "comm/membership.h"
#include "net/executor.h"
#include "net/handshake.h"
#include "net/host_memory.h"
#include "schedule/planner.h"

namespace allfold::detail {

class Router {
 public:
  Router(Membership& membership, PeerMonitor& monitor, const WaitPolicy& policy);

  const Topology& topology() const { return topology_; }

  /// Null if this rank shares no memory.
  HostGroup* host() { return host_ ? &*host_ : nullptr; }

  /// Null unless all ranks share it.
  PeerBuffers* peers() { return peers_ ? &*peers_ : nullptr; }

  /// For people.
  std::string route() const;

  /// Throws CallMismatch, before writing to the call's buffers, if the ranks do not agree.
  void perform(const Call& call);

  /// For a transport that may still use them.
  void leakBuffers() noexcept;

 private:
  void runOnHost(const Call& call, PeerBuffers& peers);
  void runPlanned(const Call& call);

  const Settings& settings_;
  Transport& network_;
  Topology topology_;
  std::optional<HostGroup> host_;
  std::optional<PeerBuffers> peers_;
  Planner planner_;
  ProgramCache programs_;
  Handshake handshake_;
  HostMemory memory_;
  Executor executor_;
};

}  // namespace allfold::detail
