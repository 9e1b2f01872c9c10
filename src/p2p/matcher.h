// Cuts sends into packets, and matches the messages that arrive with receives. It never waits.
//
// A sender has credit with each peer, for the bytes that the peer may have to keep. A message
// within that is sent at once. Any other is only announced, and follows when the receiver grants
// it. So a receiver can always empty its pipes, and a message that it does not want yet holds up no
// later one. Each pipe carries the data of one message at a time.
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
  /// For all peers together: the credit, and what grantEarly() may begin with.
  static constexpr size_t kEarlyBytes = 32 * kMiB;

  /// `pipes` must outlive this.
  Matcher(Pipes& pipes, int rank, int size);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  /// If this throws, `call` may or may not be among those that failAll() ends.
  void post(PeerCall& call);

  /// These two move packets, and say whether there were any.
  bool advance(int rank);
  bool advanceAll();

  /// Takes in announced messages that have no receive yet. A rank does so while it waits for a send
  /// of its own, since its peer may be doing the same.
  void grantEarly();

  /// Throws if an open call can never finish, because its peer has gone.
  void checkPeers();

  /// Whether a send is open, or a pipe has yet to deliver one.
  bool needsFlush();
  size_t openCalls() const { return openCalls_; }

  /// Nothing else may be called afterwards.
  void failAll(const std::exception_ptr& error) noexcept;

 private:
  struct Outgoing {
    PeerCall* call;
    uint32_t id;
    PacketHeader::Kind next;  // What its next packet is.
    size_t sent = 0;
    bool isWritten = false;  // Whether the pipe has taken its last packet.
  };

  struct Incoming {
    int peer;
    PacketHeader header;
    bool isComing;  // False while it is only announced.
    bool isWhole = false;
    size_t arrived = 0;
    PeerCall* call = nullptr;
    std::exception_ptr mismatch{};  // If it is set, the data is dropped.
    Scratch early{};                // Has the data until there is a call.
  };
  using IncomingList = std::pmr::list<Incoming>;
  static_assert(sizeof(Incoming) + 2 * sizeof(void*) <= NodePool::kNodeBytes);

  struct Peer {
    Peer(std::unique_ptr<Pipe> made, std::pmr::memory_resource* nodes)
        : pipe(std::move(made)), ready(nodes), announced(nodes), grants(nodes) {}

    std::unique_ptr<Pipe> pipe;
    std::pmr::list<Outgoing> ready;
    std::pmr::list<Outgoing> announced;
    std::pmr::list<IncomingList::iterator> grants;  // They are yet to be sent.
    std::pmr::list<IncomingList::iterator> granted{grants.get_allocator()};
    std::optional<IncomingList::iterator> arriving;
    uint32_t nextId = 0;

    // All four only go up, and wrap.
    uint32_t creditSpent = 0;
    uint32_t creditRegained = 0;
    uint32_t creditFreed = 0;  // Of the peer's.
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
  NodePool nodes_;  // So that a warm call allocates nothing.
  std::map<int, Peer> peers_;
  std::pmr::list<PeerCall*> receives_{&nodes_};  // Those without a message, oldest first.
  IncomingList unmatched_{&nodes_};              // Oldest first.
  IncomingList matched_{&nodes_};
};

}  // namespace allfold::detail
