// How two ranks swap the addresses of a Gloo pair when no other rank takes part.
//
// Gloo can connect only once both ends know each other's address. So each rank of a communicator
// listens on a TCP port. Each of the two connects to the other's port and writes its address there,
// the first because it wants the pair, and the second in answer. No data ever goes this way.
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

/// None of its calls blocks.
class Introductions {
 public:
  /// A card's channel is its rank's port. All three must outlive this.
  Introductions(const GlooHosts& hosts, std::span<const Card> members, int rank,
                const OwnSocket& listener)
      : hosts_(hosts), members_(members), rank_(rank), listener_(listener) {}

  /// A peer that has introduced itself unasked, or Error::kNoRank.
  int accept();

  /// Goes on with giving `address` to `peer`. Returns the peer's, once both have been written.
  std::optional<std::string> exchangeAddress(int peer, const std::string& address);

  /// Whether the peer has refused or closed the socket of that. It also does so once it has
  /// connected.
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

  /// Whether the socket is done with.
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
