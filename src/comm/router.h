// Runs a checked call on host memory: in the handshake if it is small, and otherwise as a program.
#pragma once

#include <optional>
#include <string>

#include "comm/membership.h"
#include "run/executor.h"
#include "run/handshake.h"
#include "run/host_memory.h"
#include "run/link_probe.h"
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
  std::string describeLink() const { return probe_.describe(); }
  std::string describeLastCall() const;

  /// Throws CallMismatch, before writing to the call's buffers, if the ranks do not agree.
  void perform(const Call& call);

  /// Collective, within any call on several hosts. Does nothing if the link is known.
  void findLink(const CallSignature& signature);

  /// For a transport that may still use them.
  void leakBuffers() noexcept;

 private:
  /// How a call ran.
  struct Choice {
    enum Kind : uint8_t { none, inHandshake, onHost, alone, planned };

    Kind kind = none;
    Problem problem{};  // This and the rest are for `planned`.
    Compression compression{};
    size_t segmentBytes = 0;
  };

  void runOnHost(const Call& call, PeerBuffers& peers);
  void runPlanned(const Call& call);
  void runProgram(const Call& call, const Reducer& reducer, const Problem& problem);
  void adaptTo(Link link);
  bool compresses(const Call& call) const;

  const Settings& settings_;
  Transport& network_;
  Topology topology_;
  std::optional<HostGroup> host_;
  std::optional<PeerBuffers> peers_;
  Choice last_;
  LinkProbe probe_;
  Planner planner_;
  ProgramCache programs_;
  Handshake handshake_;
  HostMemory memory_;
  Executor executor_;
};

}  // namespace allfold::detail
