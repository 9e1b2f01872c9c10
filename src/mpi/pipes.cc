// Pipes over MPI, with one MPI message for each packet. Packets are copied through the pipe's own
// buffers, since MPI cannot cancel a send from the caller's. A receive is posted only for a message
// that has arrived, so none is left open at MPI_Finalize.
#include "mpi/pipes.h"

#include <array>
#include <cstring>

#include "base/scratch.h"
#include "mpi/status.h"

namespace allfold::detail {
namespace {

// Open MPI's TCP path sends this much eagerly, without a rendezvous.
constexpr size_t kPacketBytes = 63 * kKiB;

/// The packets that are in flight in one direction.
class Window {
 public:
  Window() = default;
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  ~Window() {
    for (; !isEmpty() && mpiIsRunning(); pop()) {
      Slot& slot = slots_[first_ % kSlots];
      int done = 0;
      MPI_Test(&slot.request, &done, MPI_STATUS_IGNORE);
      if (done == 0) {
        MPI_Request_free(&slot.request);
        slot.memory.leak();
      }
    }
  }

  bool isEmpty() const { return first_ == end_; }
  bool isFull() const { return end_ - first_ == kSlots; }

  /// `start` gets a buffer for one packet, and a request to set.
  template <typename Start>
  void push(Start start) {
    Slot& slot = slots_[end_ % kSlots];
    start(slot.memory.reserve(kPacketBytes), &slot.request);
    ++end_;
  }

  /// The oldest packet if its MPI request has completed, and otherwise null.
  const std::byte* front() {
    int done = 0;
    if (!isEmpty()) {
      checkMpi(MPI_Test(&slots_[first_ % kSlots].request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    }
    return done != 0 ? slots_[first_ % kSlots].memory.data() : nullptr;
  }

  void pop() { ++first_; }

 private:
  static constexpr size_t kSlots = 8;

  struct Slot {
    Scratch memory;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  std::array<Slot, kSlots> slots_;
  size_t first_ = 0;
  size_t end_ = 0;
};

class MpiPipe final : public Pipe {
 public:
  MpiPipe(Channel& channel, int peer) : channel_(channel), peer_(peer) {}

  size_t packetBytes(size_t /*messageBytes*/) const override {
    return kPacketBytes - sizeof(PacketHeader);
  }

  bool trySend(const PacketHeader& header, const std::byte* payload) override {
    requireRunningMpi();
    if (isSending() && out_.isFull()) {
      return false;
    }
    out_.push([&](std::byte* packet, MPI_Request* request) {
      std::memcpy(packet, &header, sizeof(header));
      std::copy_n(payload, header.payloadBytes, packet + sizeof(header));
      channel_.send(packet, sizeof(header) + header.payloadBytes, peer_, MessageKind::packet,
                    request);
    });
    return true;
  }

  bool isSending() override {
    while (out_.front() != nullptr) {
      out_.pop();
    }
    return !out_.isEmpty();
  }

  // An MPI may transfer a packet only once its receive is posted, so several are posted at a time.
  const PacketHeader* peek() override {
    requireRunningMpi();
    while ((packet_ = in_.front()) == nullptr && !in_.isFull() && channel_.hasPacketFrom(peer_)) {
      in_.push([&](std::byte* packet, MPI_Request* request) {
        channel_.receive(packet, kPacketBytes, peer_, MessageKind::packet, request);
      });
    }
    return reinterpret_cast<const PacketHeader*>(packet_);
  }

  void take(std::byte* to) override {
    if (to != nullptr) {
      std::copy_n(packet_ + sizeof(PacketHeader),
                  reinterpret_cast<const PacketHeader*>(packet_)->payloadBytes, to);
    }
    in_.pop();
  }

  bool isLost() override { return false; }  // MPI ends the whole job when a rank dies.
  void expectLatePackets() noexcept override { channel_.expectLateMessages(); }

 private:
  Channel& channel_;
  int peer_;
  Window out_;
  Window in_;
  const std::byte* packet_ = nullptr;  // What peek() has found.
};

class MpiPipes final : public Pipes {
 public:
  explicit MpiPipes(Channel& channel) : channel_(channel) {}

  std::unique_ptr<Pipe> open(int peer) override {
    return std::make_unique<MpiPipe>(channel_, peer);
  }
  int accept() override { return channel_.senderOfAnyPacket(); }
  void check() override { channel_.checkForFailure(); }

 private:
  Channel& channel_;
};

}  // namespace

std::unique_ptr<Pipes> makeMpiPipes(Channel& channel) {
  return std::make_unique<MpiPipes>(channel);
}

}  // namespace allfold::detail
