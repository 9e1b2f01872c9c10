// A pipe over Gloo's bound buffers. A bound write lands in the peer's memory whether or not the
// peer is ready. So each end has a few slots for the peer to write to, and two counts that the peer
// updates: the packets that it has written, and those that it has taken. A count is one byte, so it
// cannot be read half written.
#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "base/bytes.h"
#include "gloo/pair_pipes.h"

namespace allfold::detail {
namespace {

class StagedPipe final : public Pipe {
 public:
  explicit StagedPipe(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {
    std::iota(numbers_.begin(), numbers_.end(), uint8_t{0});
    ::gloo::transport::Pair& pair = connection_->pair();
    packetsIn_ = pair.createRecvBuffer(kDataSlot, inbox_.data(), sizeof(inbox_));
    packetsOut_ = pair.createSendBuffer(kDataSlot, outbox_.data(), sizeof(outbox_));
    countsIn_ = pair.createRecvBuffer(kReturnSlot, counts_.data(), counts_.size());
    countsOut_ = pair.createSendBuffer(kReturnSlot, numbers_.data(), numbers_.size());
  }
  StagedPipe(const StagedPipe&) = delete;
  StagedPipe& operator=(const StagedPipe&) = delete;
  ~StagedPipe() override { connection_->close(); }  // Gloo's thread may be using the buffers.

  size_t packetBytes(size_t /*messageBytes*/) const override { return kPayloadBytes; }

  bool trySend(const PacketHeader& header, const std::byte* payload) override {
    if (static_cast<uint8_t>(sent_ - peers(kTaken)) == kSlots) {
      return false;
    }
    const size_t slot = sent_ % kSlots;
    outbox_[slot].header = header;
    std::copy_n(payload, header.payloadBytes, outbox_[slot].payload.data());
    const size_t offset = slot * sizeof(Packet);
    return write(*packetsOut_, offset, sizeof(header) + header.payloadBytes, offset) &&
           write(*countsOut_, ++sent_, 1, kWritten);
  }

  const PacketHeader* peek() override {
    return peers(kWritten) != taken_ ? &inbox_[taken_ % kSlots].header : nullptr;
  }

  void take(std::byte* to) override {
    if (const Packet& packet = inbox_[taken_ % kSlots]; to != nullptr) {
      std::copy_n(packet.payload.data(), packet.header.payloadBytes, to);
    }
    write(*countsOut_, ++taken_, 1, kTaken);
  }

  // Gloo closes the socket only after it has read everything that the peer sent.
  bool isLost() override {
    return isBroken_ || (connection_->socket() != nullptr && connection_->socket()->closedHere());
  }

  bool needsFlush() override { return sent_ != peers(kTaken); }

 private:
  static constexpr size_t kSlots = 8;
  static constexpr size_t kPayloadBytes = 64 * kKiB;

  enum Count : uint8_t { kWritten, kTaken };

  struct Packet {
    PacketHeader header;
    std::array<std::byte, kPayloadBytes> payload;
  };

  // Acquire: Gloo's thread writes a count after the packet that it stands for.
  uint8_t peers(Count count) {
    return std::atomic_ref(counts_[count]).load(std::memory_order_acquire);
  }

  bool write(::gloo::transport::Buffer& buffer, size_t from, size_t bytes, size_t to) {
    try {
      withoutSigpipe(FailedWrite::mayPass, [&] { buffer.send(from, bytes, to); });
    } catch (const ::gloo::Exception&) {
      isBroken_ = true;
    }
    return !isBroken_;
  }

  std::shared_ptr<Connection> connection_;
  std::array<Packet, kSlots> outbox_;
  std::array<Packet, kSlots> inbox_;
  std::array<uint8_t, 2> counts_{};  // The peer's, by Count.
  // numbers_[i] is i. Counts are sent from here, since Gloo may read a write's source later.
  std::array<uint8_t, 256> numbers_{};
  uint8_t sent_ = 0;
  uint8_t taken_ = 0;
  bool isBroken_ = false;
  GlooBuffer packetsIn_;
  GlooBuffer packetsOut_;
  GlooBuffer countsIn_;
  GlooBuffer countsOut_;
};

}  // namespace

std::unique_ptr<Pipe> makeStagedPipe(std::shared_ptr<Connection> connection) {
  return std::make_unique<StagedPipe>(std::move(connection));
}

}  // namespace allfold::detail
