// The first exchange of every call.
//
// Ranks that disagree may choose different algorithms, so this has one pattern whatever the call.
// The ranks of a host swap cells, their first ranks run a Bruck allgather, and they swap cells
// again. It merges the ranks' signatures, and small inputs travel along while those agree.
#pragma once

#include <optional>
#include <vector>

#include "base/scratch.h"
#include "call/call.h"
#include "progress/peer_monitor.h"
#include "shm/cells.h"

namespace allfold::detail {

/// Its calls throw CallMismatch if the ranks do not agree.
class Handshake {
 public:
  /// `host` is null if this rank shares no memory.
  Handshake(const Topology& topology, Transport& network, HostGroup* host, PeerMonitor& monitor,
            const WaitPolicy& policy);

  /// The largest input that complete() takes.
  size_t capacity() const { return capacity_; }

  /// Runs a whole call.
  void complete(const Call& call);

  /// Across hosts. Returns the least of the ranks' limits.
  size_t agree(const Call& call, size_t unitLimit);

  /// On one host. It also delivers `payload` to the others.
  const Cells& agreeOnHost(const Call& call, const void* payload, size_t bytes);

  void leakBuffers();

 private:
  struct Header;

  Agreement acrossHosts(const Call& call, size_t payload, uint32_t unitLimit);
  void exchange(size_t known, size_t payload, Agreement& verdict);

  Topology groups_;  // Of ranks that swap cells.
  Transport& network_;
  PeerMonitor& monitor_;
  const WaitPolicy& policy_;
  std::optional<Cells> cells_;
  size_t capacity_;
  Scratch outbox_;  // A header, then the inputs of this group and of those after it.
  Scratch inboxes_;
  std::vector<int> order_;      // The ranks, as their inputs lie there.
  std::vector<size_t> before_;  // By distance of a group: the inputs before its own.
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<const void*> inputs_;  // By rank.
};

}  // namespace allfold::detail
