// A pipe over a SyncPair, with one write for each packet. A sync pair blocks, so a write starts
// only when poll() says that the whole packet fits, and a read only when a packet has begun to
// arrive.
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "gloo/pair_pipes.h"
#include "gloo/sync_pair.h"

namespace allfold::detail {
namespace {

class SyncPipe final : public Pipe {
 public:
  SyncPipe(std::shared_ptr<Connection> connection, bool isLower, size_t pieceBytes,
           std::chrono::milliseconds timeout)
      : connection_(std::move(connection)),
        pair_(*connection_, isLower, pieceBytes, timeout),
        payloadBytes_(std::min(kMostPayloadBytes, pieceBytes - sizeof(PacketHeader))) {}

  size_t packetBytes(size_t /*messageBytes*/) const override { return payloadBytes_; }

  // A failed write makes Gloo close the socket, with all that is still to be read. So nothing is
  // written to a peer that has gone.
  bool trySend(const PacketHeader& header, const std::byte* payload) override {
    if (poll(POLLOUT | POLLRDHUP) != POLLOUT) {
      return false;
    }
    out_.header = header;
    std::copy_n(payload, header.payloadBytes, out_.payload.data());
    const size_t bytes = sizeof(header) + header.payloadBytes;
    return succeeds([&] { pair_.send(&out_, bytes, 0, bytes); });
  }

  const PacketHeader* peek() override {
    hasHeader_ = hasHeader_ || ((poll(POLLIN) & POLLIN) != 0 &&
                                succeeds([&] { pair_.receive(&in_, sizeof(in_)); }));
    return hasHeader_ ? &in_.header : nullptr;
  }

  void take(std::byte* to) override {
    hasHeader_ = false;
    if (to != nullptr) {
      std::copy_n(in_.payload.data(), in_.header.payloadBytes, to);
    }
  }

  bool isLost() override { return isBroken_ || poll(POLLRDHUP) != 0; }

  // Closing a socket with unread input resets it, which drops any sent data that the peer has not
  // yet acknowledged.
  bool needsFlush() override {
    int unacknowledged = 0;
    return !isBroken_ && ioctl(pair_.socket(), SIOCOUTQ, &unacknowledged) == 0 &&
           unacknowledged > 0;
  }

 private:
  // Header and payload are copied into one packet of this size. Between network namespaces, that
  // moved a long message twice as fast as a separate write for each payload, or packets of 256 KiB.
  static constexpr size_t kMostPayloadBytes = 124 * kKiB;

  struct Packet {
    PacketHeader header;
    std::array<std::byte, kMostPayloadBytes> payload;
  };

  int poll(short events) const {
    pollfd polled{pair_.socket(), events, 0};
    return !isBroken_ && ::poll(&polled, 1, 0) > 0 ? polled.revents : 0;
  }

  template <typename Action>
  bool succeeds(Action action) {
    try {
      action();
    } catch (const ::gloo::Exception&) {
      isBroken_ = true;
    }
    return !isBroken_;
  }

  std::shared_ptr<Connection> connection_;
  SyncPair pair_;
  size_t payloadBytes_;
  bool hasHeader_ = false;
  bool isBroken_ = false;  // A read or write has failed, and Gloo has closed the socket.
  Packet out_;
  Packet in_;
};

}  // namespace

std::unique_ptr<Pipe> makeSyncPipe(std::shared_ptr<Connection> connection, bool isLower,
                                   size_t pieceBytes, std::chrono::milliseconds timeout) {
  return std::make_unique<SyncPipe>(std::move(connection), isLower, pieceBytes, timeout);
}

}  // namespace allfold::detail
