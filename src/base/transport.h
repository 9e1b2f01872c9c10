// What a Communicator needs from a network: ordered messages between pairs of ranks.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "base/backoff.h"
#include "base/driver.h"
#include "base/pipe.h"
#include "base/text.h"

namespace allfold::detail {

class PeerMonitor;

/// Never empty, and below 2^31 bytes.
struct Message {
  int peer;
  std::byte* data;
  size_t bytes;

  /// For a receive: `bytes` is only the capacity, and the message starts with its own length as a
  /// uint64_t. It is `stable`. Unless it has a `capacity`, its batch is the only one in flight, and
  /// has no other kind of receive.
  bool selfSized = false;

  /// The same at both ends: one of so many that keeping the link full matters most.
  bool streamed = false;

  /// The same at both ends: the sender's bytes stay as they are even if it fails. Otherwise its
  /// caller may then change them, while a transport that cannot cancel the send still reads them.
  bool stable = false;

  /// The same at both ends: nobody's call can succeed with its data before a later message between
  /// the two has arrived, so the sender need vouch only for that one.
  bool followed = false;

  /// The same at both ends: copying it takes less time than a further message would, and a batch
  /// has few such bytes. So a sender may send a copy, instead of vouching for it.
  bool cheapToCopy = false;

  /// If it is not 0, it is the same at both ends: the `bytes` of the receive, which is self-sized.
  size_t capacity = 0;

  /// For a receive whose first bytes have landed: takes on the length that it announces.
  void readLength() {
    if (std::exchange(selfSized, false)) {
      uint64_t length = 0;
      std::memcpy(&length, data, sizeof(length));
      if (length < sizeof(length) || length > bytes) {
        throw Error(ErrorCode::remote,
                    concat("rank ", peer, " sent a message of impossible length"), peer);
      }
      bytes = length;
    }
  }
};

/// One end of a connection that is being made.
struct PeerAddress {
  int peer;
  std::string address;  // Only the engine can read it.
};

/// Messages are posted in batches, and batches complete in order. Between two ranks, sends meet
/// receives in the order of posting. Failures are thrown as allfold::Error.
class ALLFOLD_API Transport {
 public:
  static constexpr size_t kMaxBatches = 12;

  Transport(int rank, int size) : rank_(rank), size_(size) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  virtual std::string_view name() const = 0;

  /// For a network that only the caller's thread may drive. `work` runs the calls that are queued.
  virtual std::unique_ptr<Driver> makeDriver(WaitPolicy& /*policy*/,
                                             const std::function<void()>& /*work*/) {
    return nullptr;
  }

  /// Whether it can carry sends and receives. It is the same on all ranks.
  virtual bool hasPipes() const { return false; }

  /// Any thread may call it, once. interrupt() and abandon() let the pipes' peers know too.
  virtual std::unique_ptr<Pipes> makePipes(std::chrono::milliseconds /*timeout*/) {
    return nullptr;
  }

  /// Whether two ranks must call the next two functions before they can exchange messages. It is
  /// the same on all ranks.
  virtual bool connectsOnDemand() const { return false; }

  /// The address at which `peer` can connect, or nothing if it has done so before. With `watches`,
  /// the two ranks will also tell each other when they fail.
  virtual std::string listen(int /*peer*/, bool /*watches*/) { return {}; }

  /// Takes the addresses of all the peers that this rank is listening for.
  virtual void connect(std::span<const PeerAddress> /*peers*/, const WaitPolicy& /*policy*/) {}

  /// Says that every peer has finished its own connect(), so closing a connection is now safe.
  virtual void confirmConnections() {}

  /// Whether all ranks must post the same number of batches, empty ones too.
  virtual bool isCollective() const { return false; }

  /// Whether its messages are encrypted, so that their lengths must not tell what they hold. It is
  /// the same on all ranks.
  virtual bool isEncrypted() const { return false; }

  /// False for a simulation that only takes the time. Programs then touch no memory.
  virtual bool movesData() const { return true; }

  virtual void post(std::span<const Message> sends, std::span<const Message> receives) = 0;

  /// Makes progress. True if the oldest batch is complete, which retires it. It may block, up to
  /// the timeout, only if it has no Driver.
  virtual bool test() = 0;

  /// A rank that the oldest batch is waiting for.
  virtual int awaited() = 0;

  /// The first rank whose connection was seen to close, or Error::kNoRank.
  virtual int firstLost() { return Error::kNoRank; }

  /// A rank that is known to have failed, or to have gone without ending its communicator, or
  /// Error::kNoRank. Any thread may ask, and may tell the ranks that watch this one.
  virtual int knownLoss() noexcept { return Error::kNoRank; }
  virtual void passOnLoss(int /*rank*/) noexcept {}

  /// The rank that a peer has said is at fault, or Error::kNoRank.
  virtual int reportedCulprit() noexcept { return Error::kNoRank; }

  /// For a transport whose test() blocks, and which so must ask `monitor` from another thread.
  virtual void watchWith(PeerMonitor& /*monitor*/) {}

  /// Sleeps for `limit` at most, or less if test() may have something to do.
  virtual void nap(Nanoseconds limit) { std::this_thread::sleep_for(limit); }

  /// Called now and then during other waits, for traffic that needs this rank's attention.
  virtual void progress() {}

  /// For a transport whose test() blocks. No batch is in flight.
  virtual void setTimeout(std::chrono::milliseconds /*timeout*/) {}

  /// From any thread: ends a test() that is blocked, and if it can, lets peers know that
  /// `culprit` is at fault.
  virtual void interrupt(int /*culprit*/) noexcept {}

  /// After a timeout: shows the peers that this rank is alive, and was only waiting. Nothing can be
  /// posted afterwards.
  virtual void announceTimeout() noexcept {}

  /// Whether this rank would hear if `peer` did the same, and whether it has.
  virtual bool watches(int /*peer*/) noexcept { return false; }
  virtual bool hasAnnouncedTimeout(int /*peer*/) noexcept { return false; }

  /// Gives up after a failure. If it can, it lets the peers know, and that `culprit` is at fault.
  /// False if a posted buffer may still be read or written.
  virtual bool abandon(int culprit) noexcept = 0;

  /// Of this rank's calls so far, before an engine cuts them up or adds any of its own.
  struct Sent {
    uint64_t messages = 0;
    uint64_t bytes = 0;
  };
  Sent sent() const { return sent_; }
  void countSends(std::span<const Message> sends) {
    for (const Message& message : sends) {
      sent_ = {sent_.messages + 1, sent_.bytes + message.bytes};
    }
  }

  /// An error is this rank's own fault unless it names another.
  int culpritOf(const Error& error) const {
    return error.rank() == Error::kNoRank ? rank() : error.rank();
  }

  /// Blocks until the oldest batch is complete.
  void wait(const WaitPolicy& policy) {
    for (Backoff backoff(policy, Backoff::kSpinsOnTransport); !test();) {
      if (backoff.spin()) {
        continue;
      }
      // The last test may have fetched the message without saying so, and a yield can take long.
      const int peer = awaited();
      if (peer == Error::kNoRank && test()) {
        return;
      }
      if (const Nanoseconds limit = backoff.rest(peer); limit.count() > 0) {
        nap(limit);
      }
    }
  }

 private:
  int rank_;
  int size_;
  Sent sent_;
};

}  // namespace allfold::detail
