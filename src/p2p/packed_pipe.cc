#include "p2p/packed_pipe.h"

#include <optional>
#include <utility>

#include "base/scratch.h"
#include "base/text.h"
#include "reduce/lossless.h"

namespace allfold::detail {
namespace {

// Shorter packets are not packed, because their time on the link is mostly latency.
constexpr size_t kLeastPackedPacket = kKiB;

class PackedPipe final : public Pipe {
 public:
  PackedPipe(std::unique_ptr<Pipe> pipe, int peer, const std::function<bool()>& packs)
      : pipe_(std::move(pipe)), peer_(peer), packs_(packs) {}

  // Rounded down so that no value is split between two packets.
  size_t packetBytes(size_t messageBytes) const override {
    return pipe_->packetBytes(messageBytes) / kCacheLineBytes * kCacheLineBytes;
  }

  bool trySend(const PacketHeader& header, const std::byte* payload) override {
    const size_t bytes = header.payloadBytes;
    const size_t width =
        bytes >= kLeastPackedPacket ? floatWidthOf(header.type, sizeOf(header.type)) : 0;
    if (width == 0) {
      return pipe_->trySend(header, payload);
    }
    // If the pipe is full, the caller retries this packet before any other with a payload, so the
    // packed form is kept for the retry.
    if (!waiting_) {
      waiting_ = packs_() ? pack({payload, bytes}, width) : bytes;
    }
    PacketHeader sent = header;
    if (*waiting_ < bytes) {
      sent.unpackedBytes = std::exchange(sent.payloadBytes, static_cast<uint32_t>(*waiting_));
      payload = out_.data();
    }
    if (!pipe_->trySend(sent, payload)) {
      return false;
    }
    waiting_.reset();
    return true;
  }

  const PacketHeader* peek() override {
    const PacketHeader* header = pipe_->peek();
    packedBytes_ = 0;
    if (header == nullptr || header->unpackedBytes == 0) {
      return header;
    }
    if (header->payloadBytes == 0 || header->payloadBytes >= header->unpackedBytes) {
      throw Error(ErrorCode::remote, concat("rank ", peer_, " sent a packet of impossible length"),
                  peer_);
    }
    unpacked_ = *header;
    packedBytes_ = std::exchange(unpacked_.payloadBytes, header->unpackedBytes);
    return &unpacked_;
  }

  // The caller has checked that the unpacked length fits a packet, and the packed length is
  // shorter.
  void take(std::byte* to) override {
    if (packedBytes_ == 0 || to == nullptr) {
      pipe_->take(to);
      return;
    }
    pipe_->take(in_.reserve(packetBytes(unpacked_.messageBytes)));
    PackedReader reader({in_.data(), packedBytes_}, peer_);
    reader.read({to, unpacked_.payloadBytes});
    reader.finish();
  }

  bool isLost() override { return pipe_->isLost(); }
  bool isSending() override { return pipe_->isSending(); }
  bool needsFlush() override { return pipe_->needsFlush(); }
  void expectLatePackets() noexcept override { pipe_->expectLatePackets(); }

 private:
  size_t pack(std::span<const std::byte> values, size_t width) {
    writer_.open(out_.reserve(PackedWriter::capacityFor(values.size(), 1)), false);
    writer_.add(values, width);
    return PackedWriter::lengthOf(out_.data());
  }

  std::unique_ptr<Pipe> pipe_;
  int peer_;
  const std::function<bool()>& packs_;
  PackedWriter writer_;
  Scratch out_;
  // The payload length of a packet that awaits a retry. If packing shortened it, it is in out_.
  std::optional<size_t> waiting_;
  Scratch in_;
  PacketHeader unpacked_;   // The header that peek() last returned for a packed packet.
  size_t packedBytes_ = 0;  // The packed length of the peeked packet, or 0 if it is not packed.
};

}  // namespace

std::unique_ptr<Pipe> withPacking(std::unique_ptr<Pipe> pipe, int peer,
                                  const std::function<bool()>& packs) {
  return std::make_unique<PackedPipe>(std::move(pipe), peer, packs);
}

}  // namespace allfold::detail
