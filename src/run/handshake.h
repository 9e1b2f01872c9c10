// The first exchange of every call.
//
// Ranks that disagree may choose different algorithms, so this has one pattern whatever the call.
// On several hosts, each one's first rank hears from its members, the first ranks run a Bruck
// allgather, and they pass the outcome down. It merges the ranks' signatures, and small inputs
// travel along while those agree.
#pragma once

#include <vector>

#include "base/scratch.h"
#include "call/call.h"
#include "progress/peer_monitor.h"
#include "run/host_handshake.h"
#include "topology/topology.h"

namespace allfold::detail {

/// Its calls throw CallMismatch if the ranks do not agree.
class Handshake {
 public:
  /// `host` is null if this rank shares no memory.
  Handshake(const Topology& topology, Transport& network, HostHandshake* host, PeerMonitor& monitor,
            const WaitPolicy& policy);

  /// The ranks that `rank` exchanges messages with. Each of them names it in turn.
  ALLFOLD_API static std::vector<int> peersOf(const Topology& topology, int rank);

  /// Whether complete() takes the call.
  bool carries(const Call& call) const {
    return isOnOneHost_ ? host_->carries(call) : call.largestInput() <= capacity_;
  }

  /// Runs a whole call.
  void complete(const Call& call) {
    isOnOneHost_ ? host_->complete(call) : completeAcrossHosts(call);
  }

  /// Carries nothing. Returns the least of the hosts' limits.
  size_t agree(const Call& call, size_t unitLimit);

  /// Across hosts, within `call`: an allgather in place that takes as many handshakes as it needs.
  void allgather(const Call& call, void* all, size_t bytes);

  void leakBuffers();

 private:
  struct Header;

  void completeAcrossHosts(const Call& call);
  Agreement acrossHosts(const Call& call, size_t payload, uint32_t unitLimit);
  Agreement gatherHost(const Call& call, size_t payload);
  void exchange(size_t known, size_t payload, Agreement& verdict);

  const Topology& topology_;
  Transport& network_;
  HostHandshake* host_;
  PeerMonitor& monitor_;
  const WaitPolicy& policy_;
  bool isOnOneHost_;  // With other ranks. The rest is for any other communicator.
  size_t capacity_ = 0;
  Scratch outbox_;  // A header, then the inputs of this host and of those after it.
  Scratch inboxes_;
  std::vector<int> order_;      // The ranks, as their inputs lie there.
  std::vector<size_t> before_;  // By distance of a host: the inputs before its own.
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<const void*> inputs_;  // By rank.
};

}  // namespace allfold::detail
