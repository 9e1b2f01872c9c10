// One communicator's messages. All communicators of a set-up share a single MPI communicator.
//
// To keep them apart, each rank picks a channel for each communicator: a range of tags, one for
// each MessageKind, that it uses for no other. A message carries a tag of its receiver's channel.
#pragma once

#include <mpi.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/network.h"

namespace allfold::detail {

enum class MessageKind : uint8_t { data, failure, verdict, timeout, card, packet, kinds };

/// An MPI communicator of allfold's own. Thread-safe.
class PrivateComm {
 public:
  /// The channel of the set-up, which the first communicator then keeps using.
  static constexpr uint32_t kFirstChannel = 0;

  /// Takes ownership of `comm`.
  explicit PrivateComm(MPI_Comm comm);
  PrivateComm(const PrivateComm&) = delete;
  PrivateComm& operator=(const PrivateComm&) = delete;
  ~PrivateComm();

  MPI_Comm get() const { return comm_; }

  uint32_t openChannel();
  void closeChannel(uint32_t channel) noexcept;

  /// Keeps the MPI communicator from ever being freed. After a failure, late messages may still
  /// arrive, and would land in the next communicator to which MPI gives the same context id.
  void markFailed() noexcept { failed_.store(true); }

  static int tagOf(uint32_t channel, MessageKind kind) {
    return static_cast<int>(channel * kTagsPerChannel + static_cast<uint32_t>(kind));
  }

  /// Sends the number `rank` to `to`, without waiting for the send to complete.
  void sendRank(const Card& to, MessageKind kind, int rank) const noexcept;

  /// Probes up to `looks` times for a message, and returns its sender's rank in the MPI
  /// communicator.
  std::optional<int> probe(int from, int tag, int looks) const noexcept;

 private:
  static constexpr auto kTagsPerChannel = static_cast<uint32_t>(MessageKind::kinds);

  MPI_Comm comm_;
  uint32_t channelCount_;
  std::atomic<bool> failed_{false};  // Sequentially consistent: it is rarely touched.
  std::mutex mutex_;                 // Guards nextChannel_ and openChannels_.
  uint32_t nextChannel_ = kFirstChannel;
  std::unordered_set<uint32_t> openChannels_;
};

/// Peers are given by their rank in the allfold communicator, not in the MPI communicator.
class Channel {
 public:
  Channel(std::shared_ptr<PrivateComm> comm, std::span<const Card> members, int rank)
      : comm_(std::move(comm)), members_(members.begin(), members.end()), rank_(rank) {}

  /// Lets a later communicator have this rank's channel, unless late messages may come on it.
  void close() noexcept;

  // send() and receive() are nonblocking, and set `request`.
  void send(const void* data, size_t bytes, int peer, MessageKind kind, MPI_Request* request) const;
  void receive(void* data, size_t bytes, int peer, MessageKind kind, MPI_Request* request) const;

  bool hasPacketFrom(int peer) const noexcept;

  /// A peer with a packet waiting to be received, or Error::kNoRank.
  int senderOfAnyPacket() const noexcept;

  /// Keeps the channel, and the MPI communicator, from being used again.
  void expectLateMessages() noexcept;

  /// Tells the other ranks whom to blame, unless a rank has done so already.
  void reportFailure(int culprit) noexcept;

  /// Throws if a rank has reported a failure. It also makes MPI look at the network.
  void checkForFailure();

  /// MPI cannot cancel a send, and after a failed call the program may change a buffer that MPI is
  /// still sending. So a second message, the verdict, says whether the data was good: kSendWasGood,
  /// or else the rank at fault. Between two ranks, verdicts arrive in the order of sending.
  using Verdict = int32_t;
  static constexpr Verdict kSendWasGood = -1;
  void sendBadVerdict(int peer, int culprit) const noexcept;

  /// Throws unless the send was good.
  void checkVerdict(int peer, Verdict verdict);

  /// See Transport::announceTimeout().
  void announceTimeout() const noexcept;
  bool hasAnnouncedTimeout(int peer) const noexcept;

 private:
  const Card& cardOf(int peer) const { return members_[static_cast<size_t>(peer)]; }
  int ownTag(MessageKind kind) const { return PrivateComm::tagOf(cardOf(rank_).channel, kind); }
  int peerAt(int mpiRank) const noexcept;
  void tellAll(MessageKind kind, int rank) const noexcept;
  bool markFailed() noexcept;
  [[noreturn]] void raiseFailure(int sender, int culprit);

  std::shared_ptr<PrivateComm> comm_;
  std::vector<Card> members_;
  int rank_;
  // Sequentially consistent: they are rarely touched.
  std::atomic<bool> failed_{false};
  std::atomic<bool> expectsLateMessages_{false};
  std::mutex reportMutex_;  // A collective and a receive may look for a report at once.
};

}  // namespace allfold::detail
