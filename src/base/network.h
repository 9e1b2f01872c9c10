// What an engine, such as Gloo or MPI, gives to all the communicators that come of one set-up.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

/// All that the ranks of a new communicator need to know of each other.
struct Card {
  uint32_t roster;   // Identifies the set-up. No set-up has 0.
  int32_t rank;      // In that set-up, and so in its Network.
  uint32_t channel;  // From Network::openChannel().
  uint32_t mailbox;  // These two are from the rank's MailboxLease, if it shares memory.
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

  /// A WaitPolicy::assist, for a network that only the caller's thread may drive.
  virtual decltype(WaitPolicy::assist) assist() const { return nullptr; }

  // The next five are for the set-up, which ends when the first communicator works.

  /// Collective. `all` has a block of `bytes` for each rank, and this rank's is in its place.
  virtual void allgather(void* all, size_t bytes, const WaitPolicy& policy) = 0;

  /// Collective, if the ranks have turned out to be on several hosts.
  virtual void prepareForHosts(const WaitPolicy& /*policy*/) {}

  /// Throws if a rank has been lost.
  virtual void checkSetUp() {}

  /// Tells the other ranks that the set-up has failed, and if it can, that `culprit` is at fault.
  virtual void abandonSetUp(int culprit) noexcept = 0;

  virtual void endSetUp() noexcept {}

  // Any thread may call the rest, and none of them communicates.

  /// A number that keeps one communicator's messages to this rank apart from the others'.
  virtual uint32_t openChannel() { return 0; }
  virtual void closeChannel(uint32_t /*channel*/) noexcept {}

  /// For the communicator of `members`, in which this rank is number `rank`. Unless it
  /// `spansHosts`, nothing will be posted. The transport closes this rank's channel.
  virtual std::unique_ptr<Transport> makeTransport(std::span<const Card> members, int rank,
                                                   bool spansHosts) = 0;

  /// For a rank that could not make that communicator, when the others may have made theirs.
  virtual void reportFailure(std::span<const Card> /*members*/, int /*rank*/) noexcept {}

 private:
  int rank_;
  int size_;
};

/// Network::allgather() on a transport that reaches every rank.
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
