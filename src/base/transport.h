// What a Communicator needs from a network: ordered messages between pairs of ranks.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <span>
#include <string_view>
#include <thread>

#include "base/backoff.h"

namespace allfold::detail {

/// Never empty, and below 2^31 bytes.
struct Message {
  int peer;
  std::byte* data;
  size_t bytes;

  /// For a receive: `bytes` is only the capacity, and the message starts with its own length as a
  /// uint64_t. Its batch is the only one in flight, and has no other kind of receive.
  bool selfSized = false;

  /// The same at both ends: one of so many that keeping the link full matters most.
  bool streamed = false;
};

/// Messages are posted in batches, and batches complete in order. Between two ranks, sends meet
/// receives in the order of posting. Failures are thrown as allfold::Error.
class ALLFOLD_API Transport {
 public:
  static constexpr size_t kMaxBatches = 4;

  Transport(int rank, int size) : rank_(rank), size_(size) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  virtual std::string_view name() const = 0;

  /// Whether a thread other than the caller's may drive it.
  virtual bool allowsBackgroundThread() const { return true; }

  /// Whether all ranks must post the same number of batches, empty ones too.
  virtual bool isCollective() const { return false; }

  /// Says that all ranks share memory, so no call will post anything.
  virtual void setIdle() {}

  virtual void post(std::span<const Message> sends, std::span<const Message> receives) = 0;

  /// Makes progress. True if the oldest batch is complete, which retires it. It may block, up to
  /// the timeout, only if allowsBackgroundThread().
  virtual bool test() = 0;

  /// A rank that the oldest batch is waiting for.
  virtual int awaited() = 0;

  /// Whether that rank is known to need this thread's core.
  virtual bool awaitedSharesCore() { return false; }

  /// Sleeps for `limit` at most, or less if test() may have something to do.
  virtual void nap(Nanoseconds limit) { std::this_thread::sleep_for(limit); }

  /// Called now and then during other waits, for traffic that needs this rank's attention.
  virtual void progress() {}

  /// For a transport whose test() blocks. No batch is in flight.
  virtual void setTimeout(std::chrono::milliseconds /*timeout*/) {}

  /// From any thread: ends a test() that is blocked, and lets peers know if it can.
  virtual void interrupt() noexcept {}

  /// Comes before abandon(), for a transport that can tell its peers which rank is at fault.
  virtual void blame(int /*rank*/) noexcept {}

  /// Gives up after a failure, and lets peers know if it can. False if a posted buffer may still
  /// be read or written.
  virtual bool abandon() noexcept = 0;

  /// Blocks until the oldest batch is complete.
  void wait(const WaitPolicy& policy) {
    for (Backoff backoff(policy, Backoff::kSpinsOnTransport); !test();) {
      if (!backoff.spin()) {
        if (const Nanoseconds limit = backoff.rest(awaited(), awaitedSharesCore());
            limit.count() > 0) {
          nap(limit);
        }
      }
    }
  }

 private:
  int rank_;
  int size_;
};

}  // namespace allfold::detail
