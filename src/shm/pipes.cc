// Each direction of a pipe is a ring in its sender's memory, which takes the place of one more
// mailbox. A sender makes it at its first packet, and links it into a list that starts in the
// receiver's mailbox.
//
// A message that is longer than the ring is not staged if a shared buffer is at either end:
//  - From a shared buffer, a packet only says where its payload is. The send then lasts until the
//    receiver has copied it.
//  - A receiver announces a shared buffer as soon as the first packet arrives. The sender then
//    writes payloads straight into it.
//  - With both, the sender writes a payload whenever the receiver still has two to copy. So the two
//    ranks share the work.
#include "shm/pipes.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/errors.h"
#include "shm/store_choice.h"

namespace allfold::detail {
namespace {

/// The smallest payloads lie beside their header, which the receiver is polling.
struct alignas(kApart) Slot {
  std::atomic<uint64_t> number;  // Of the packet that it has, from 1.
  PacketHeader header;
  std::array<std::byte, kApart - sizeof(uint64_t) - sizeof(PacketHeader)> payload;
};

struct Ring {
  static constexpr size_t kSlots = 64;
  static constexpr size_t kDataBytes = 116 * kKiB;

  // How far the receiver has got.
  std::atomic<uint64_t> packetsTaken;
  std::atomic<uint64_t> bytesTaken;

  // The last shared buffer that the receiver has announced: the Cursor::messageEnd of its message,
  // and the handle of the address where that message ends.
  std::atomic<uint64_t> announcedMessage;
  std::atomic<Heap::Handle> announcedEnd;

  uint64_t next;  // The file offset of the ring that was made before this one, or 0.
  int sender;     // Its index on the host.

  /// Set if the sender has given up on a message that it left in its buffer.
  std::atomic<bool> isCancelled;

  std::array<Slot, kSlots> slots;
  std::array<std::byte, kDataBytes> data;
};

// A ring leaves alone the part of a mailbox that says who has it.
constexpr size_t kRingOffset = offsetof(MailboxMemory, ring);
static_assert(kRingOffset + sizeof(Ring) <= kMailboxBytes);

/// The values of PacketHeader::payloadPlace.
enum PayloadPlace : uint8_t { inRing, inSendersBuffer, inReceiversBuffer };

// A message that fits the ring is always staged, so that its send need not wait for the receiver.
bool isLong(const PacketHeader& header) {
  return header.messageBytes > Ring::kDataBytes && header.payloadBytes > 0;
}

/// A position in a ring. Both ends move theirs in the same way.
struct Cursor {
  uint64_t packets = 0;
  uint64_t bytes = 0;  // Of Ring::data.

  // These two count the bytes of all payloads, wherever those lie.
  uint64_t payloadEnd = 0;
  uint64_t messageEnd = 0;

  bool isBetweenMessages() const { return payloadEnd == messageEnd; }

  /// Moves past a packet, and returns where the ring has its payload, or the payload's handle. No
  /// payload wraps around.
  std::byte* pass(Ring& ring, const PacketHeader& header) {
    messageEnd += isBetweenMessages() && header.payloadBytes > 0 ? header.messageBytes : 0;
    payloadEnd += header.payloadBytes;
    Slot& slot = ring.slots[packets++ % Ring::kSlots];
    if (header.payloadPlace != inRing || header.payloadBytes <= slot.payload.size()) {
      return slot.payload.data();
    }
    if (bytes % Ring::kDataBytes + header.payloadBytes > Ring::kDataBytes) {
      bytes = roundUp(bytes, Ring::kDataBytes);
    }
    return &ring.data[std::exchange(bytes, bytes + roundUp<size_t>(header.payloadBytes, kApart)) %
                      Ring::kDataBytes];
  }
};

class HostPipes final : public Pipes {
 public:
  explicit HostPipes(HostGroup& group) : group_(group) {}

  std::unique_ptr<Pipe> open(int peer) override;

  int accept() override {
    findRings();
    if (callers_.empty()) {
      return Error::kNoRank;
    }
    const int caller = callers_.back();
    callers_.pop_back();
    return group_.rankOf(caller);
  }

  void check() override { group_.throwIfFailed(); }

  HostGroup& group() const { return group_; }

  /// Null until `member` has sent something.
  Ring* ringFrom(int member) {
    findRings();
    const auto found = rings_.find(member);
    return found != rings_.end() ? found->second : nullptr;
  }

 private:
  void findRings() {
    // Acquire: pairs with HostPipe::makeRing(), for all rings of the list.
    const uint64_t newest = group_.own().newestPipe.value.load(std::memory_order_acquire);
    for (uint64_t offset = newest; offset != seen_;) {
      auto* ring = reinterpret_cast<Ring*>(group_.arena().file().at(offset));
      rings_[ring->sender] = ring;
      callers_.push_back(ring->sender);
      offset = ring->next;
    }
    seen_ = newest;
  }

  HostGroup& group_;
  uint64_t seen_ = 0;
  std::map<int, Ring*> rings_;  // By sender.
  std::vector<int> callers_;    // Those that accept() has yet to name.
};

class HostPipe final : public Pipe {
 public:
  HostPipe(HostPipes& pipes, int member)
      : pipes_(pipes), member_(member), stores_(pipes.group().arena().hasFastStringStores()) {}

  // With several packets in a message, the receiver copies one while the sender copies the next.
  size_t packetBytes(size_t messageBytes) const override {
    return std::clamp(roundUp(messageBytes / 4, kApart), 8 * kKiB, Ring::kDataBytes / 4);
  }

  bool trySend(const PacketHeader& given, const std::byte* payload) override {
    Ring& ring = out_ != nullptr ? *out_ : makeRing();
    PacketHeader header = given;
    const Heap::Handle source = isLong(header) ? heap().find(payload, header.payloadBytes) : 0;
    header.payloadPlace = isLong(header) ? choosePlace(source != 0) : inRing;
    Cursor end = sent_;
    std::byte* place = end.pass(ring, header);
    if (!hasRoomUpTo(end)) {
      // Acquire: pairs with take().
      taken_ = {ring.packetsTaken.load(std::memory_order_acquire),
                ring.bytesTaken.load(std::memory_order_acquire)};
      if (!hasRoomUpTo(end)) {
        return false;
      }
    }
    if (header.payloadPlace == inRing) {
      stores_.copy(place, payload, header.payloadBytes);
    } else if (header.payloadPlace == inSendersBuffer) {
      std::memcpy(place, &source, sizeof(source));
      lastButOneInBuffer_ = std::exchange(lastInBuffer_, end.packets);
    } else {
      // Relaxed: choosePlace() has seen the announcement.
      const Heap::Handle target =
          ring.announcedEnd.load(std::memory_order_relaxed) - (end.messageEnd - sent_.payloadEnd);
      stores_.copy(pipes_.group().resolve(member_, target), payload, header.payloadBytes);
    }
    Slot& slot = ring.slots[sent_.packets % Ring::kSlots];
    slot.header = header;
    slot.number.store(end.packets, std::memory_order_release);  // Publishes the packet.
    sent_ = end;
    return true;
  }

  const PacketHeader* peek() override {
    in_ = in_ != nullptr ? in_ : pipes_.ringFrom(member_);
    if (in_ == nullptr) {
      return nullptr;
    }
    const Slot& slot = in_->slots[received_.packets % Ring::kSlots];
    // Acquire: pairs with trySend().
    return slot.number.load(std::memory_order_acquire) == received_.packets + 1 ? &slot.header
                                                                                : nullptr;
  }

  void take(std::byte* to) override {
    const PacketHeader& header = in_->slots[received_.packets % Ring::kSlots].header;
    const bool isFirst = received_.isBetweenMessages();
    const std::byte* staged = received_.pass(*in_, header);
    if (to != nullptr && isFirst && isLong(header)) {
      announce({to, header.messageBytes});
    }
    if (header.payloadPlace == inReceiversBuffer) {
      heap().throwIfWithdrawn({to, header.payloadBytes});
    } else if (to != nullptr) {
      header.payloadPlace == inRing ? copy(to, staged, header.payloadBytes)
                                    : copyFromBuffer(to, staged, header.payloadBytes);
    }
    if (received_.isBetweenMessages()) {
      announced_ = {};
    }
    // Release: the sender may then write there again.
    in_->bytesTaken.store(received_.bytes, std::memory_order_release);
    in_->packetsTaken.store(received_.packets, std::memory_order_release);
  }

  bool isLost() override { return pipes_.group().hasLost(member_); }

  // Acquire: pairs with take(), after which the program may change its buffer.
  bool isSending() override {
    return lastInBuffer_ > taken_.packets &&
           lastInBuffer_ > out_->packetsTaken.load(std::memory_order_acquire);
  }

  // Relaxed, here and in copyFromBuffer(): the fences order the flag and the buffer's data.
  void expectLatePackets() noexcept override {
    if (isSending()) {
      out_->isCancelled.store(true, std::memory_order_relaxed);
      fenceSharedBuffers();
    }
    try {
      if (!announced_.empty()) {
        heap().withdraw(std::exchange(announced_, {}));
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): the receive is already ending with an error.
    }
  }

 private:
  Heap& heap() const { return pipes_.group().arena().heap(); }

  // For the next packet of a long message. Acquire: pairs with announce(). Relaxed: the count only
  // shares out the work.
  PayloadPlace choosePlace(bool isFromSharedBuffer) const {
    const bool isAnnounced =
        !sent_.isBetweenMessages() &&
        out_->announcedMessage.load(std::memory_order_acquire) == sent_.messageEnd;
    if (isAnnounced && (!isFromSharedBuffer ||
                        out_->packetsTaken.load(std::memory_order_relaxed) < lastButOneInBuffer_)) {
      return inReceiversBuffer;
    }
    return isFromSharedBuffer ? inSendersBuffer : inRing;
  }

  void announce(std::span<std::byte> buffer) {
    if (const Heap::Handle start = heap().find(buffer.data(), buffer.size()); start != 0) {
      announced_ = buffer;
      in_->announcedEnd.store(start + buffer.size(), std::memory_order_relaxed);
      // Release: publishes announcedEnd, and ends this rank's earlier use of the buffer.
      in_->announcedMessage.store(received_.messageEnd, std::memory_order_release);
    }
  }

  void copyFromBuffer(std::byte* to, const std::byte* staged, size_t bytes) const {
    const HostGroup& group = pipes_.group();
    Heap::Handle handle = 0;
    std::memcpy(&handle, staged, sizeof(handle));
    copy(to, group.resolve(member_, handle), bytes);
    fenceSharedBuffers();
    if (in_->isCancelled.load(std::memory_order_relaxed)) {
      group.throwIfFailed();
      throw failureOf(group.rankOf(member_));
    }
  }

  // On Zen 5, string stores carry a long message 1.7 times as fast as ordinary ones.
  void copy(std::byte* to, const std::byte* from, size_t bytes) const {
    if (bytes >= StoreChoice::kLeastBytes && pipes_.group().arena().hasFastStringStores()) {
      copyWith(Stores::string, to, from, bytes);
    } else {
      copyBytes(to, from, bytes);
    }
  }

  bool hasRoomUpTo(const Cursor& end) const {
    return end.packets - taken_.packets <= Ring::kSlots &&
           end.bytes - taken_.bytes <= Ring::kDataBytes;
  }

  Ring& makeRing() {
    HostGroup& group = pipes_.group();
    const OwnMailbox& memory = lease_.emplace(group.leaseMore()).own();
    const uint64_t offset = memory.offset + kRingOffset;
    group.arena().file().commit(offset, sizeof(Ring));
    out_ = new (group.arena().file().at(offset)) Ring;  // It clears the atomics, and not the data.
    out_->sender = group.index();
    std::atomic<uint64_t>& list = group.part(member_).newestPipe.value;
    // Release: publishes the ring. The load only makes a guess.
    uint64_t newest = list.load(std::memory_order_relaxed);
    do {
      out_->next = newest;
    } while (!list.compare_exchange_weak(newest, offset, std::memory_order_release,
                                         std::memory_order_relaxed));
    return *out_;
  }

  HostPipes& pipes_;
  int member_;
  StoreChoice stores_;
  std::optional<MailboxLease> lease_;
  Ring* out_ = nullptr;
  Ring* in_ = nullptr;
  Cursor sent_;
  Cursor taken_;  // How far the peer has got, as this rank last saw it.

  // The numbers of the last two packets that were left in this rank's buffer.
  uint64_t lastInBuffer_ = 0;
  uint64_t lastButOneInBuffer_ = 0;

  Cursor received_;
  std::span<std::byte> announced_;  // Empty unless the peer may still write to it.
};

std::unique_ptr<Pipe> HostPipes::open(int peer) {
  return std::make_unique<HostPipe>(*this, group_.memberOf(peer));
}

}  // namespace

std::unique_ptr<Pipes> makeHostPipes(HostGroup& group) {
  return std::make_unique<HostPipes>(group);
}

}  // namespace allfold::detail
