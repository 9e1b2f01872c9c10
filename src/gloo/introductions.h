// How two ranks swap the addresses of a Gloo pair when no other rank takes part.
//
// Gloo can connect only once both ends know each other's address. So each rank of a communicator
// listens on a TCP port. A rank that wants a pair connects to the peer's port and writes its Gloo
// address there, which is an "introduction". The peer answers in the same way. No payload ever
// travels on these sockets.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "base/fork.h"
#include "base/network.h"
#include "gloo/hosts.h"

namespace allfold::detail {

/// A socket that forked children do not keep open.
class OwnSocket {
 public:
  explicit OwnSocket(int fd) : descriptor_(fd), borrowed_(fd) {}

  int fd() const { return descriptor_.get(); }
  const BorrowedSocket& borrowed() const { return borrowed_; }

 private:
  Descriptor descriptor_;
  BorrowedSocket borrowed_;
};

/// Listens at the contact's address, on a port that the kernel picks.
std::unique_ptr<OwnSocket> listenForIntroductions(const Contact& own);
uint32_t portOf(const OwnSocket& listener);

/// One rank's exchanges of addresses with its peers. No function blocks.
class Introductions {
 public:
  /// The `channel` of each card is that rank's port. `hosts`, `members` and `listener` must outlive
  /// this object.
  Introductions(const GlooHosts& hosts, std::span<const Card> members, int rank,
                const OwnSocket& listener)
      : hosts_(hosts), members_(members), rank_(rank), listener_(listener) {}

  /// A peer whose introduction this rank has not yet begun to answer, or Error::kNoRank.
  int accept();

  /// Starts or continues sending `address` to `peer`. Returns the peer's address once this rank's
  /// has been sent and the peer's has arrived.
  std::optional<std::string> exchangeAddress(int peer, const std::string& address);

  /// Whether the peer has refused or closed the socket of exchangeAddress(). That need not be a
  /// failure: a peer also closes it once its pair is connected.
  bool hasClosed(int peer) const;

  /// Closes the sockets to `peer`.
  void end(int peer);

 private:
  struct Exchange {
    std::optional<OwnSocket> out;
    std::unique_ptr<OwnSocket> in;
    std::optional<std::string> theirAddress;
    bool isWritten = false;
    bool isRefused = false;
  };

  void readIntroductions();

  /// Reads the socket's introduction, if it has arrived. Returns whether to stop polling the
  /// socket.
  bool read(std::unique_ptr<OwnSocket>& socket);

  const Card& cardOf(int rank) const { return members_[static_cast<size_t>(rank)]; }
  const Contact& contactOf(int rank) const {
    return hosts_.contacts[static_cast<size_t>(cardOf(rank).rank)];
  }

  const GlooHosts& hosts_;
  std::span<const Card> members_;
  int rank_;
  const OwnSocket& listener_;
  std::list<std::unique_ptr<OwnSocket>> unread_;
  std::map<int, Exchange> exchanges_;  // By peer.
};

}  // namespace allfold::detail
