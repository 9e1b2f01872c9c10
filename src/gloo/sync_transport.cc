// Gloo's TCP pairs in sync mode, which saves two trips through its I/O thread per message.
//
// A sync read or write blocks, so this asks poll() first and moves one piece at a time, to or from
// whichever peer is ready. Two ranks therefore never block writing to each other, however small the
// socket buffers are, and a long wait sleeps. All data still goes through Gloo.
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <limits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/signals.h"
#include "gloo/pair_transport.h"
#include "gloo/tcp_members.h"

namespace allfold::detail {
namespace {

// One for each direction, because destroying a send buffer unregisters its slot for receiving too.
int slotFrom(int sender, int receiver) {
  return sender < receiver ? kDataSlot : kReturnSlot;
}

class SyncTransport final : public PairTransport {
 public:
  SyncTransport(const std::shared_ptr<::gloo::Context>& context, size_t pieceBytes)
      : PairTransport(context), pieceBytes_(pieceBytes), links_(static_cast<size_t>(size())) {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) {
        talkTo(peer, [&] {
          pair(peer).setSync(true, false);
          links_[static_cast<size_t>(peer)] = {
              TcpMembers::of(*context, peer).value_or(TcpMembers{-1, nullptr}).socket,
              pair(peer).createSendBuffer(slotFrom(rank(), peer), nullptr, 0),
              pair(peer).createRecvBuffer(slotFrom(peer, rank()), nullptr, 0)};
        });
      }
    }
  }

  std::string_view name() const override { return "Gloo sync pairs"; }
  bool buffersSends() const override { return true; }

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
    const timespec timeout{0, limit.count()};
    ppoll(polls_.data(), polls_.size(), &timeout, nullptr);  // As the last test() left them.
  }

  void progress() override {
    if (queue().batches() > 0) {
      movePieces(true);
    }
  }

  // For a read or write that is held up within a piece. Gloo leaves the timeout to the socket.
  void setTimeout(std::chrono::milliseconds timeout) override {
    const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
    for (const Link& each : links_) {
      for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
        setsockopt(each.socket, SOL_SOCKET, option, &limit, sizeof(limit));
      }
    }
  }

  void interrupt() noexcept override { watch().shutDown(SHUT_RDWR); }

  // Only a rank that runs can end its side of a connection: a stopped one has no I/O thread to.
  bool announceTimeout() noexcept override {
    stopSending();
    return true;
  }
  bool hasAnnouncedTimeout(int peer) noexcept override { return watch().isClosed(peer); }

 protected:
  // Closing resets the connections. An orderly end first gives the peers the time of this one.
  void signOff() noexcept override { watch().shutDown(SHUT_WR); }

 private:
  struct Link {
    int socket = -1;
    GlooBuffer out;
    GlooBuffer in;
    size_t room = 0;  // What is left of the room that poll() last found for sending.
    PeerWatch::Clock::time_point polled{};
  };

  // More than the kernel's bookkeeping for one write.
  static constexpr size_t kWriteOverhead = 4 * kKiB;

  Link& link(const Message& message) { return links_[static_cast<size_t>(message.peer)]; }

  // Saves a poll() before most small sends. The socket must have been seen open so lately that it
  // cannot have closed in the wake of another, or a failed write would blame the wrong rank.
  void sendIntoKnownRoom() {
    const auto lately = PeerWatch::Clock::now() - PeerWatch::kInterval;
    queue().forEachHead(Direction::send, queue().batches(), true, [&](PendingMessage& message) {
      if (message.left() + kWriteOverhead <= link(message).room && link(message).polled > lately) {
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
        polls_.push_back({link(message).socket, static_cast<short>(event | POLLRDHUP), 0});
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
      if (closed) {
        watch().look();  // Before a read makes Gloo close the descriptor.
      }
      if (found != 0 && (polls_[i].events & POLLIN) != 0) {
        talk(message.peer, [&] { receivePiece(message); });
      } else if (closed) {
        throw watch().explain(lostConnection(message.peer));
      } else if (found != 0) {
        link(message).room = pieceBytes_;
        link(message).polled = PeerWatch::Clock::now();
        talk(message.peer, [&] { sendPiece(message); });
      }
    }
    return true;
  }

  // A buffer of a sync pair is used only inside our own calls, so it can be pointed at each message
  // in turn. Making a new one would allocate.
  void sendPiece(PendingMessage& message) {
    ::gloo::transport::Buffer& out = *link(message).out;
    aimBuffer(out, message.data, message.bytes);
    const size_t bytes = std::min(message.left(), pieceBytes_);
    withoutSigpipe(FailedWrite::throws, [&] { out.send(message.done, bytes, message.done); });
    out.waitSend();
    link(message).room -= std::min(link(message).room, bytes + kWriteOverhead);
    message.done += bytes;
  }

  void receivePiece(PendingMessage& message) {
    ::gloo::transport::Buffer& in = *link(message).in;
    aimBuffer(in, message.data, message.bytes);
    in.waitRecv();
    message.readLength();
    message.done += std::min(message.left(), pieceBytes_);
  }

  size_t pieceBytes_;
  std::vector<Link> links_;
  std::vector<pollfd> polls_;
  std::vector<PendingMessage*> heads_;  // The message behind each of polls_.
};

}  // namespace

SendBufferGuard::SendBufferGuard(::gloo::Context& context) {
  for (int peer = 0; peer < context.size; ++peer) {
    if (const auto members = TcpMembers::of(context, peer)) {
      size_t& longest = *members->longestSent;
      saved_.emplace_back(&longest, std::exchange(longest, std::numeric_limits<size_t>::max()));
    }
  }
}

SendBufferGuard::~SendBufferGuard() {
  for (const auto& [place, value] : saved_) {
    *place = value;
  }
}

size_t prepareSockets(::gloo::Context& context) {
  size_t pieceBytes = 256 * kKiB;
  for (int peer = 0; peer < context.size; ++peer) {
    if (peer == context.rank) {
      continue;
    }
    ::gloo::transport::Pair& pair = *context.getPair(peer);
    // The exact type, since a TLS pair buffers what it reads and poll() cannot see that.
    const auto members = TcpMembers::of(context, peer);
    if (typeid(pair) != typeid(TcpPair) || !members || !canAimBuffers(pair, kDataSlot)) {
      return 0;
    }
    *members->longestSent = std::numeric_limits<size_t>::max();
    const int socket = members->socket;
    int bytes = 2 * kMiB;
    socklen_t length = sizeof(bytes);
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, length);
    if (getsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, &length) != 0) {
      return 0;
    }
    // Linux calls a socket writable when a third of its buffer is free, and its own bookkeeping
    // takes up to half of that.
    pieceBytes = std::min(pieceBytes, static_cast<size_t>(bytes) / 6);
  }
  return pieceBytes;
}

std::unique_ptr<Transport> makeSyncTransport(const std::shared_ptr<::gloo::Context>& context,
                                             size_t pieceBytes) {
  return std::make_unique<SyncTransport>(context, pieceBytes);
}

}  // namespace allfold::detail
