// The interface to a communication library such as Gloo or MPI. All the communicators that derive
// from one set-up share one Network.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

/// What each rank of a new communicator tells the other ranks about itself.
struct Card {
  uint32_t roster;   // Identifies the set-up. No set-up has 0.
  int32_t rank;      // The rank's number in that set-up, and so in its Network.
  uint32_t channel;  // From Network::openChannel().
  /// `mailbox` and `lease` come from the rank's MailboxLease, if the rank shares memory.
  uint32_t mailbox;
  uint32_t lease;
};

class ALLFOLD_API Network {
 public:
  /// The largest block that allgather() is given.
  static constexpr size_t kMostBlockBytes = 1024;

  Network(int rank, int size) : rank_(rank), size_(size) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Returns the function for WaitPolicy::assist, which keeps the network progressing during waits.
  /// Only a network that must be driven by the caller's thread has one.
  virtual decltype(WaitPolicy::assist) assist() const { return nullptr; }

  // The functions from here to endSetUp() are for the set-up, which ends when the first
  // communicator is ready.

  /// Collective. `all` has a block of `bytes` for each rank, and this rank's is in its place.
  virtual void allgather(void* all, size_t bytes, const WaitPolicy& policy) = 0;

  /// Called on all ranks if they turn out to be on several hosts. Collective.
  virtual void prepareForHosts(const WaitPolicy& /*policy*/) {}

  /// Throws if a rank has been lost.
  virtual void checkSetUp() {}

  /// Tells the other ranks that the set-up has failed, and if it can, that `culprit` is at fault.
  virtual void abandonSetUp(int culprit) noexcept = 0;

  virtual void endSetUp() noexcept {}

  // Any thread may call the functions below, and none of them communicates.

  /// Returns a channel number, which keeps one communicator's messages to this rank apart from
  /// those of other communicators.
  virtual uint32_t openChannel() { return 0; }
  virtual void closeChannel(uint32_t /*channel*/) noexcept {}

  /// Creates the transport for the communicator of `members`, in which this rank is number `rank`.
  /// If `spansHosts` is false, no message will be posted on it. The transport takes over this
  /// rank's channel, and closes it.
  virtual std::unique_ptr<Transport> makeTransport(std::span<const Card> members, int rank,
                                                   bool spansHosts) = 0;

  /// Reports that this rank could not create the communicator of `members`, although the other
  /// ranks may have created theirs.
  virtual void reportFailure(std::span<const Card> /*members*/, int /*rank*/) noexcept {}

 private:
  int rank_;
  int size_;
};

/// Implements Network::allgather() on a transport that reaches every rank.
ALLFOLD_API void allgatherOver(Transport& transport, void* all, size_t bytes,
                               const WaitPolicy& policy);

template <typename T>
std::vector<T> gatherFromAll(Network& network, const WaitPolicy& policy, const T& own) {
  static_assert(sizeof(T) <= Network::kMostBlockBytes);
  std::vector<T> all(static_cast<size_t>(network.size()), own);
  network.allgather(all.data(), sizeof(T), policy);
  return all;
}

}  // namespace allfold::detail
