// A communicator's sends and receives. They are independent of its collectives, except that a
// failure of either ends both.
//
// A thread that waits for one send or receive makes progress on all of them. While some are open
// and nobody waits, a background thread makes progress, or a fiber if MPI's thread level is too
// low.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "base/transport.h"
#include "p2p/matcher.h"
#include "progress/failure.h"
#include "progress/workers.h"

namespace allfold::detail {

/// Thread-safe.
class ALLFOLD_API Messenger : public std::enable_shared_from_this<Messenger> {
 public:
  /// The messenger's links to its communicator. What they refer to must live until close().
  struct Owner {
    Transport& network;
    std::shared_ptr<const FailureState> failure;
    std::function<void(const Error&)> fail;  // Ends the communicator. It does not throw.
  };

  Messenger(std::unique_ptr<Pipes> pipes, Owner owner, WaitPolicy policy);

  /// The communicator's policy, for callers that need no special one.
  const WaitPolicy& policy() const { return policy_; }

  /// Throws if the peer, the tag or the buffer is invalid. `what` names the call in the error.
  void check(const PeerCall::Arguments& arguments, std::string_view what,
             bool isFromAnyPeer = false) const;

  /// Starts `call`, which from now on reports any error through its own outcome. Unless the caller
  /// `waitsNext`, the call makes progress in the background.
  void post(PeerCall& call, bool waitsNext) noexcept;

  bool test(PeerCall& call) noexcept;

  /// wait() has two limits. The policy's timeout restarts whenever a packet of the call's peer
  /// moves, and fails the communicator when it expires. The deadline only makes wait() return.
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;
  void wait(PeerCall& call, const WaitPolicy& policy, Deadline deadline = {}) noexcept;

  /// Ends the communicator.
  void fail(const Error& error) noexcept;

  /// Posts, waits, and throws the call's error.
  void run(PeerCall& call, const WaitPolicy& policy);

  /// Waits for the open calls.
  void drain() noexcept;

  /// Waits for the open sends, and until all that was sent would outlive this process.
  void flush(const WaitPolicy& policy) noexcept;

  /// Ends the open calls with an error, and lets go of the owner. Later calls are refused.
  void close() noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Wait;

  /// Runs `step` on the matcher, unless the matcher has been shut down. If `step` throws, the
  /// communicator fails.
  template <typename Step>
  void attempt(Step step) noexcept;
  void end(const Error& error) noexcept;

  /// Makes progress until `isOver` returns true. `isOver` is called without the lock.
  template <typename Condition>
  void waitUntil(Condition isOver, int peer, bool isSend, const WaitPolicy& policy) noexcept;

  /// poll() returns whether a packet of the awaited peer has moved, and advanceAll() whether any
  /// has.
  bool poll(Matcher& matcher, Wait& wait);
  bool advanceAll(Matcher& matcher);

  void startBackground(bool atOnce);
  void serve();

  Owner owner_;
  int rank_;
  int size_;
  WaitPolicy policy_;
  WaitPolicy backgroundPolicy_;
  std::shared_ptr<Workers> workers_ = Workers::ofThisProcess();
  std::unique_ptr<Driver> driver_;
  std::atomic<int> waiters_{0};  // Relaxed: it only tells the background thread to stand aside.

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable wanted_;
  std::unique_ptr<Pipes> pipes_;
  std::optional<Matcher> matcher_;  // Empty after a failure, and after close().
  std::optional<Error> error_;      // Why matcher_ is empty.
  std::chrono::steady_clock::time_point nextCheck_;
  uint64_t backgroundCalls_ = 0;
  bool isServing_ = false;
};

}  // namespace allfold::detail
