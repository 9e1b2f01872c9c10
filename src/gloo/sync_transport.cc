// Moves messages over sync pairs, one piece at a time, to or from whichever peer poll() says is
// ready. Two ranks therefore never block writing to each other, however small the socket buffers
// are, and a long wait sleeps. With several network interfaces, the pieces take turns among them.
#include <poll.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "gloo/pair_transport.h"
#include "gloo/sync_pair.h"

namespace allfold::detail {
namespace {

class SyncTransport final : public PairTransport {
 public:
  explicit SyncTransport(GlooTeam team)
      : PairTransport(std::move(team)),
        pieceBytes_(hosts().pieceBytes),
        endpoints_(static_cast<size_t>(size())) {}

  std::string_view name() const override { return "Gloo sync pairs"; }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    queue().push(sends, receives);
    sendIntoKnownRoom();
    // Hands the kernel all that it takes, to send while the caller folds.
    while (movePieces(false)) {
    }
  }

  bool test() override {
    while (!queue().retire()) {
      if (!movePieces(true)) {
        return false;
      }
    }
    return true;
  }

  void nap(Nanoseconds limit) override {
    PairTransport::progress();
    // The sockets end the sleep as soon as there is work, so waking earlier only takes the core
    // from the program.
    const timespec timeout{0,
                           (isWorkerThread() ? std::max(limit, kLeastWorkerNap) : limit).count()};
    ppoll(polls_.data(), polls_.size(), &timeout, nullptr);  // As the last test() left them.
  }

  void progress() override {
    PairTransport::progress();
    if (queue().batches() > 0) {
      movePieces(true);
    }
  }

  void setTimeout(std::chrono::milliseconds timeout) override {
    PairTransport::setTimeout(timeout);
    for (const std::vector<Endpoint>& endpoints : endpoints_) {
      for (const Endpoint& endpoint : endpoints) {
        endpoint.pair.setTimeout(timeout);
      }
    }
  }

 protected:
  void open(int peer, Connection& connection) override {
    endpoints_[static_cast<size_t>(peer)].push_back(
        {SyncPair(connection, rank() < peer, pieceBytes_, timeout())});
  }

 private:
  struct Endpoint {
    SyncPair pair;
    size_t room = 0;  // What is left of the room that poll() last found for sending.
    uint64_t sentBytes = 0;
    uint64_t receivedBytes = 0;
  };

  static constexpr Nanoseconds kLeastWorkerNap = std::chrono::milliseconds(4);

  // More than the kernel's bookkeeping for one write.
  static constexpr size_t kWriteOverhead = 4 * kKiB;

  // A piece goes where the fewest bytes have gone, which its receiver knows too.
  Endpoint& endpointTo(int peer) {
    return *std::ranges::min_element(endpoints_[static_cast<size_t>(peer)], {},
                                     &Endpoint::sentBytes);
  }
  Endpoint& endpointFrom(int peer) {
    return *std::ranges::min_element(endpoints_[static_cast<size_t>(peer)], {},
                                     &Endpoint::receivedBytes);
  }

  size_t nextPieceOf(const PendingMessage& message) const {
    constexpr size_t kLeastShare = 16 * kKiB;
    const size_t share = std::max(divideUp(message.bytes, hosts().devices.size()), kLeastShare);
    return std::min({message.left(), pieceBytes_, share});
  }

  // Saves a poll() before most small sends.
  void sendIntoKnownRoom() {
    queue().forEachHead(Direction::send, queue().batches(), true, [&](PendingMessage& message) {
      if (message.left() + kWriteOverhead <= endpointTo(message.peer).room) {
        talk(message.peer, [&] { sendPiece(message); });
      }
    });
  }

  // One piece for each peer and direction that is ready. Returns whether there was any.
  bool movePieces(bool alsoReceive) {
    polls_.clear();
    heads_.clear();
    const auto ask = [&](Direction direction, short event) {
      queue().forEachHead(direction, queue().batches(), false, [&](PendingMessage& message) {
        const Endpoint& endpoint =
            event == POLLOUT ? endpointTo(message.peer) : endpointFrom(message.peer);
        polls_.push_back({endpoint.pair.socket(), static_cast<short>(event | POLLRDHUP), 0});
        heads_.push_back(&message);
      });
    };
    ask(Direction::send, POLLOUT);
    if (alsoReceive) {
      ask(Direction::receive, POLLIN);
    }
    if (polls_.empty() || poll(polls_.data(), polls_.size(), 0) <= 0) {
      return false;
    }
    for (size_t i = 0; i < polls_.size(); ++i) {
      PendingMessage& message = *heads_[i];
      const short found = polls_[i].revents;
      const bool closed = (found & ~(POLLIN | POLLOUT)) != 0;
      if (found != 0 && (polls_[i].events & POLLIN) != 0) {
        talk(message.peer, [&] { receivePiece(message); });
      } else if (closed) {
        throw explain(lostConnection(message.peer));
      } else if (found != 0) {
        endpointTo(message.peer).room = pieceBytes_;
        talk(message.peer, [&] { sendPiece(message); });
      }
    }
    return true;
  }

  void sendPiece(PendingMessage& message) {
    Endpoint& endpoint = endpointTo(message.peer);
    const size_t bytes = nextPieceOf(message);
    endpoint.pair.send(message.data, message.bytes, message.done, bytes);
    endpoint.room -= std::min(endpoint.room, bytes + kWriteOverhead);
    endpoint.sentBytes += bytes;
    message.done += bytes;
  }

  void receivePiece(PendingMessage& message) {
    Endpoint& endpoint = endpointFrom(message.peer);
    endpoint.pair.receive(message.data, message.bytes);
    message.readLength();
    const size_t bytes = nextPieceOf(message);
    endpoint.receivedBytes += bytes;
    message.done += bytes;
  }

  size_t pieceBytes_;
  std::vector<std::vector<Endpoint>> endpoints_;  // By peer, and then by network interface.
  std::vector<pollfd> polls_;
  std::vector<PendingMessage*> heads_;  // The message behind each of polls_.
};

}  // namespace

std::unique_ptr<Transport> makeSyncTransport(GlooTeam team) {
  return std::make_unique<SyncTransport>(std::move(team));
}

}  // namespace allfold::detail
