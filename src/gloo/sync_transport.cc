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

/// Returns the longest write that the socket takes without blocking once it is writable, or 0.
size_t enlargeSendBuffer(::gloo::transport::Pair& pair) {
  const auto members = TcpMembers::of(&pair);
  int bytes = 2 * kMiB;
  socklen_t length = sizeof(bytes);
  if (!members) {
    return 0;
  }
  *members->longestSent = std::numeric_limits<size_t>::max();
  setsockopt(members->socket, SOL_SOCKET, SO_SNDBUF, &bytes, length);
  if (getsockopt(members->socket, SOL_SOCKET, SO_SNDBUF, &bytes, &length) != 0) {
    return 0;
  }
  // Linux calls a socket writable when a third of its buffer is free, and its own bookkeeping takes
  // up to half of that.
  return std::min(256 * kKiB, static_cast<size_t>(bytes) / 6);
}

// For a read or write that is held up within a piece. Gloo leaves the timeout to the socket.
void setSocketTimeout(int socket, std::chrono::milliseconds timeout) {
  const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket, SOL_SOCKET, option, &limit, sizeof(limit));
  }
}

class SyncTransport final : public PairTransport {
 public:
  SyncTransport(GlooDevice device, int rank, int size, size_t pieceBytes)
      : PairTransport(std::move(device), rank, size),
        pieceBytes_(pieceBytes),
        links_(static_cast<size_t>(size)) {}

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
    PairTransport::progress();
    const timespec timeout{0, limit.count()};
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
    for (const Link& each : links_) {
      if (each.socket >= 0) {
        setSocketTimeout(each.socket, timeout);
      }
    }
  }

 protected:
  void open(int peer, Connection& connection) override {
    ::gloo::transport::Pair& pair = connection.pair();
    pair.setSync(true, false);
    if (connection.socket() == nullptr || enlargeSendBuffer(pair) < pieceBytes_) {
      throw Error(ErrorCode::system, "a new socket of Gloo's is not like the one that was tried");
    }
    setSocketTimeout(connection.socket()->fd(), timeout());
    links_[static_cast<size_t>(peer)] = {connection.socket()->fd(),
                                         pair.createSendBuffer(slotFrom(rank(), peer), nullptr, 0),
                                         pair.createRecvBuffer(slotFrom(peer, rank()), nullptr, 0)};
  }

 private:
  struct Link {
    int socket = -1;
    GlooBuffer out;
    GlooBuffer in;
    size_t room = 0;  // What is left of the room that poll() last found for sending.
  };

  // More than the kernel's bookkeeping for one write.
  static constexpr size_t kWriteOverhead = 4 * kKiB;

  Link& link(const Message& message) { return links_[static_cast<size_t>(message.peer)]; }

  // Saves a poll() before most small sends.
  void sendIntoKnownRoom() {
    queue().forEachHead(Direction::send, queue().batches(), true, [&](PendingMessage& message) {
      if (message.left() + kWriteOverhead <= link(message).room) {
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
      if (found != 0 && (polls_[i].events & POLLIN) != 0) {
        talk(message.peer, [&] { receivePiece(message); });
      } else if (closed) {
        throw explain(lostConnection(message.peer));
      } else if (found != 0) {
        link(message).room = pieceBytes_;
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

size_t measureSyncPiece(const GlooDevice& device) {
  constexpr std::chrono::seconds kTimeout{10};
  checkDescriptors(4);
  Connection first(*device, true, kTimeout);
  Connection second(*device, false, kTimeout);
  // The exact type, since a TLS pair buffers what it reads and poll() cannot see that.
  if (const ::gloo::transport::Pair& pair = first.pair(); typeid(pair) != typeid(TcpPair)) {
    return 0;
  }
  const std::string ofFirst = first.address();
  const std::string ofSecond = second.address();
  auto other = std::async(std::launch::async, [&] {
    becomeBackgroundThread();
    second.connect(ofFirst);
  });
  first.connect(ofSecond);
  other.get();
  return canAimBuffers(first.pair(), kDataSlot) ? enlargeSendBuffer(first.pair()) : 0;
}

std::unique_ptr<Transport> makeSyncTransport(GlooDevice device, int rank, int size,
                                             size_t pieceBytes) {
  return std::make_unique<SyncTransport>(std::move(device), rank, size, pieceBytes);
}

}  // namespace allfold::detail
