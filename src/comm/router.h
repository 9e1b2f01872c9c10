// Runs a checked call on host memory: in the handshake if it is small, and otherwise as a program.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "context/rank_map.h"
#include "run/executor.h"
#include "run/handshake.h"
#include "run/host_memory.h"
#include "run/link_probe.h"
#include "schedule/planner.h"

namespace allfold::detail {

class Router {
 public:
  /// `host` is null if this rank shares no memory.
  Router(RankMap& map, Transport& network, HostGroup* host, PeerMonitor& monitor,
         const WaitPolicy& policy);

  /// Null unless there are several ranks, and all share memory.
  HostLevel* onlyHost() const { return onlyHost_; }

  /// The ranks that this one needs a connection to for a handshake. Each of them names it in turn.
  std::vector<int> handshakePeers() const {
    return HandshakePattern(topology_, link()).peersOf(network_.rank());
  }

  /// Descriptions for people.
  std::string route() const;
  std::string describeLink() const { return probe_.describe(); }
  std::string describeLastCall() const;

  /// Throws CallMismatch, before writing to the call's buffers, if the ranks do not agree.
  void perform(const Call& call);

  /// See HostHandshake::postEarly().
  bool postEarly(const Call& call) {
    return runsOnHost(call) && onlyHost_->handshake.carries(call) &&
           onlyHost_->handshake.postEarly(call);
  }

  /// From any thread: whether floats are packed without loss on such a link.
  bool packsOn(const Link& link) const;

  /// Collective, on several hosts. Does nothing if the link is known.
  void findLink(const CallSignature& signature);

  /// Ends a call that has failed. With `leaks`, a transport may still use the buffers.
  void abandon(bool leaks) noexcept;

 private:
  /// How a call ran.
  struct Choice {
    enum Kind : uint8_t { none, inHandshake, onHost, alone, planned };

    Kind kind = none;
    Access access = Access::staged;
    Problem problem{};  // This and the rest are for `planned`.
    Compression compression{};
    size_t segmentBytes = 0;
    Executor::Packed packed{};
  };

  bool runsOnHost(const Call& call) const {
    return onlyHost_ != nullptr && (!hasForcedAlgorithm_ || !call.pattern().foldsForAll());
  }

  const Program& programFor(const ProgramKey& key);
  void dispatch(const Call& call);
  void endCall();
  void runOnHost(const Call& call, HostLevel& host);
  void measureLink(const CallSignature& signature);
  void connect(const Call& call, std::vector<int> peers);
  void runPlanned(const Call& call);
  void runAsPlanned(const Call& call);
  void runProgram(const Call& call, const Reducer& reducer, const ProgramKey& key,
                  size_t segmentElements);
  void useSharedInputs(const Call& call, HostLevel& host, size_t unitLimit);
  Link link() const { return probe_.link().value_or(kAssumedLink); }
  void adaptToLink();
  void log(const Call& call, const ProgramKey& kind);
  bool compresses(const Call& call) const;

  const Settings& settings_;
  const Topology& topology_;
  Planner& planner_;
  ProgramCache& programs_;
  Transport& network_;
  const WaitPolicy& policy_;
  std::optional<HostLevel> host_;
  HostLevel* onlyHost_;
  bool hasForcedAlgorithm_;                 // Whether the user chose one that one host would not.
  std::shared_ptr<const Program> program_;  // The last call's, found again without a lock.
  std::set<ProgramKey> connected_;          // The programs for which all ranks have connected.
  uint64_t plannedCalls_ = 0;
  std::set<std::pair<ProgramKey, int>> logged_;  // Each with the logarithm of its count.
  Choice last_;
  LinkProbe probe_;
  Handshake handshake_;
  HostMemory memory_;
  Executor executor_;
};

}  // namespace allfold::detail
