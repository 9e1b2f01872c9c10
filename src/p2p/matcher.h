// Cuts sends into packets, and matches the messages that arrive with receives. It never waits.
//
// Flow control is by credit: a sender may have only so many bytes that a peer might have to buffer.
// A message within the credit is sent eagerly. Any other is only announced, and its data follows
// when the receiver grants it, as in MPI's rendezvous protocol. So a receiver can always empty its
// pipes, and a message without a receive holds up no later one. Each pipe carries the data of one
// message at a time.
#pragma once

#include <list>
#include <map>
#include <memory_resource>
#include <optional>

#include "base/bytes.h"
#include "base/pipe.h"
#include "base/scratch.h"
#include "p2p/node_pool.h"
#include "p2p/peer_call.h"

namespace allfold::detail {

class Matcher {
 public:
  /// Bounds the buffering of unexpected messages. It is the credit of all peers together, and also
  /// the total at which grantEarly() stops granting.
  static constexpr size_t kEarlyBytes = 32 * kMiB;

  /// `pipes` must outlive this.
  Matcher(Pipes& pipes, int rank, int size);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  /// If this throws, `call` may or may not be among those that failAll() ends.
  void post(PeerCall& call);

  /// Sends and receives packets, with one peer or with all. Both return whether any packet moved.
  bool advance(int rank);
  bool advanceAll();

  /// Grants announced messages that have no receive yet, and buffers their data. A rank does so
  /// while it waits for a send of its own, since two ranks that both send first would otherwise
  /// deadlock.
  void grantEarly();

  /// Throws if an open call can never finish, because its peer has gone.
  void checkPeers();

  /// Whether a send is open, or a pipe has yet to deliver one.
  bool needsFlush();
  size_t openCalls() const { return openCalls_; }

  /// Ends all open calls with `error`. No other function may be called afterwards.
  void failAll(const std::exception_ptr& error) noexcept;

 private:
  struct Outgoing {
    PeerCall* call;
    uint32_t id;
    PacketHeader::Kind next;  // The kind of the message's next packet.
    size_t sent = 0;
    bool isWritten = false;  // Whether the pipe has taken its last packet.
  };

  struct Incoming {
    int peer;
    PacketHeader header;
    bool isComing;  // False while the message is announced but not granted.
    bool isWhole = false;
    size_t arrived = 0;
    PeerCall* call = nullptr;
    std::exception_ptr mismatch{};  // If set, the message's data is dropped.
    Scratch early{};                // Buffers the data until a receive matches.
  };
  using IncomingList = std::pmr::list<Incoming>;
  static_assert(sizeof(Incoming) + 2 * sizeof(void*) <= NodePool::kNodeBytes);

  struct Peer {
    Peer(std::unique_ptr<Pipe> made, std::pmr::memory_resource* nodes)
        : pipe(std::move(made)), ready(nodes), announced(nodes), grants(nodes) {}

    std::unique_ptr<Pipe> pipe;
    std::pmr::list<Outgoing> ready;
    std::pmr::list<Outgoing> announced;
    std::pmr::list<IncomingList::iterator> grants;  // Messages whose grant is yet to be sent.
    std::pmr::list<IncomingList::iterator> granted{grants.get_allocator()};
    std::optional<IncomingList::iterator> arriving;
    uint32_t nextId = 0;

    // The four credit counters only go up, and wrap around.
    uint32_t creditSpent = 0;
    uint32_t creditRegained = 0;
    uint32_t creditFreed = 0;  // The peer's credit that this rank has freed.
    uint32_t creditReported = 0;
  };

  Peer& peerAt(int rank);
  bool hasCredit(const Peer& peer, size_t bytes) const;
  void postSend(PeerCall& call);
  void postReceive(PeerCall& call);

  bool sendPackets(Peer& peer);
  bool sendNext(Peer& peer);
  static bool trySend(Peer& peer, PacketHeader header, const std::byte* payload = nullptr);

  bool receivePackets(int rank, Peer& peer);
  void noteMessage(int rank, Peer& peer, const PacketHeader& header);
  void receiveData(Peer& peer, size_t bytes);
  void grant(IncomingList::iterator message);
  void match(IncomingList::iterator message, PeerCall& call);
  void finishIfWhole(IncomingList::iterator message);
  void finish(PeerCall& call, std::exception_ptr error = nullptr) noexcept;

  bool awaits(int rank, const Peer& peer) const;
  bool hasGone(int rank, Peer& peer);

  Pipes& pipes_;
  int rank_;
  int size_;
  size_t credit_;
  size_t openCalls_ = 0;
  size_t grantedEarlyBytes_ = 0;
  NodePool nodes_;  // Reuses list nodes, so that repeated calls allocate nothing.
  std::map<int, Peer> peers_;
  std::pmr::list<PeerCall*> receives_{&nodes_};  // Unmatched receives, oldest first.
  IncomingList unmatched_{&nodes_};              // Oldest first.
  IncomingList matched_{&nodes_};
};

}  // namespace allfold::detail
