// The first exchange of every call.
//
// Ranks that disagree may choose different algorithms, so this has one pattern whatever the call.
// On several hosts, each one's first rank hears from its members, the first ranks exchange messages
// in a HandshakePattern, and they pass the outcome down. It merges the ranks' signatures.
//
// A small call's data travels along while those agree, as parcels. Each goes only towards the hosts
// that need it, and parcels that make a subtree of the one order are folded wherever they meet.
#pragma once

#include <vector>

#include "call/call.h"
#include "progress/peer_monitor.h"
#include "run/host_handshake.h"
#include "run/parcels.h"
#include "schedule/handshake_pattern.h"

namespace allfold::detail {

/// Its calls throw CallMismatch if the ranks do not agree.
class Handshake {
 public:
  /// `host` is null if this rank shares no memory.
  Handshake(const Topology& topology, HandshakePattern pattern, Transport& network,
            HostHandshake* host, PeerMonitor& monitor, const WaitPolicy& policy);

  /// All ranks must do this between the same two handshakes.
  void setPattern(HandshakePattern pattern);

  /// Whether complete() takes the call.
  bool carries(const Call& call, const Reducer& reducer, Mode mode) const;

  /// Runs a whole call. In relaxed mode it folds whole hosts.
  void complete(const Call& call, const Reducer& reducer, Mode mode) {
    isOnOneHost_ ? host_->complete(call) : carry({call, reducer, mode, {0, SIZE_MAX}});
  }

  /// The most elements in a unit: as a rule, and if any rank of the host uses bounce buffers.
  struct UnitLimits {
    size_t plain;
    size_t bounced;
  };

  /// Only compares the ranks' calls, and returns the least of the hosts' limits. Among several
  /// hosts, `offer` is posted for the other ranks of this host to read.
  size_t agree(const Call& call, UnitLimits limits = {}, bool bounces = false,
               std::span<const std::byte> offer = {});

  /// Across hosts, within `call`: an allgather in place that takes as many handshakes as it needs.
  void allgather(const Call& call, void* all, size_t bytes);

  void leakBuffers();

 private:
  struct Cargo {
    const Call& call;
    const Reducer& reducer;
    Mode mode;
    Slice givers;  // Only these of the call's take part.

    bool gives(int rank) const;
  };

  void carry(const Cargo& cargo);
  size_t inputBytesOf(const Cargo& cargo, int rank) const;
  void writeInput(const Cargo& cargo, std::byte* to) const;
  void collectHost(const Cargo& cargo, const std::byte* own);
  void deliver(const Cargo& cargo) const;

  /// Only the first rank gets the host's verdict, and its members' flags.
  std::pair<Agreement, HostHandshake::Flags> meetHost(const Call& call, HostHandshake::Flags flags);

  /// Runs the rounds, with the parcels if there is a cargo.
  void meetHosts(Agreement& verdict, const Cargo* cargo);
  void send(const HandshakePattern::Round& round, const Agreement& verdict, const Cargo* cargo);
  void receive(const Message& message, const HandshakePattern::Round& round, const Cargo& cargo);

  /// Folds the parcels as far as they can be. With `result`, they are all there, and end up in it.
  void fold(const Cargo& cargo, uint32_t leaves, std::byte* result = nullptr);

  /// Gives all ranks of the host the first one's verdict and parcels.
  void conclude(Agreement& verdict);

  int leaderOf(int host) const { return topology_.members(host).front(); }

  const Topology& topology_;
  HandshakePattern pattern_;
  Transport& network_;
  HostHandshake* host_;
  PeerMonitor& monitor_;
  const WaitPolicy& policy_;
  bool isOnOneHost_;  // With other ranks. The rest is for any other communicator.
  int ownHost_;
  bool leads_;
  Scratch inboxes_;  // One for each message of the pattern, since parcels stay there.
  CallMemory memory_;
  std::vector<Parcel> parcels_;
  std::vector<const void*> sources_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
};

}  // namespace allfold::detail
