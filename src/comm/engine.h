// A communicator's blocking calls: checks them, hands them on, and turns failures into errors.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "call/checker.h"
#include "comm/buffer_fold.h"
#include "comm/fusion.h"
#include "comm/router.h"
#include "device/calls.h"
#include "progress/failure.h"
#include "progress/loss_relay.h"

namespace allfold::detail {

class Messenger;

class Engine {
 public:
  /// An error that every rank gets from the same call, so that the communicator remains usable.
  using CommonError = std::optional<Error>;

  /// MailboxLease::join() must have been called on `mailbox`, unless this rank is alone on its
  /// host.
  Engine(std::shared_ptr<RankMap> map, MailboxLease mailbox, std::unique_ptr<Transport> network,
         std::chrono::milliseconds timeout);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  Transport& network() const { return *network_; }
  const std::shared_ptr<RankMap>& map() const { return map_; }
  const Settings& settings() const { return map_->roster->settings; }
  Router& router() { return router_; }
  CallCompression& compression() { return checker_.compression(); }
  WaitPolicy& policy() { return policy_; }
  const std::shared_ptr<FailureState>& failure() const { return failure_; }
  std::string describe() const;

  /// From any thread: whether a rank is known to have failed or died.
  bool hasLostPeer() const {
    return (host_ && host_->knownLoss(0, host_->size()) != Error::kNoRank) ||
           network_->knownLoss() != Error::kNoRank;
  }

  /// Whether this rank can send to every other. It is the same on all ranks.
  bool hasPipes() const { return map_->topology.hostCount() == 1 || network_->hasPipes(); }

  /// The first call creates the messenger. Any thread may call it.
  const std::shared_ptr<Messenger>& messenger() {
    // Acquire: pairs with makeMessenger().
    return hasMessenger_.load(std::memory_order_acquire) ? messenger_ : makeMessenger();
  }

  void run(const Arguments& arguments) {
    guard([&] { return call(arguments); });
  }

  /// See HostHandshake::postEarly(). If it returns false, the call has not begun.
  bool postEarly(const Arguments& arguments);

  /// Runs `action`, and throws the CommonError that it returns, if any. An exception from `action`
  /// may leave this rank out of step with the others, so it ends the communicator.
  template <typename Action>
  void guard(Action action) {
    failure_->throwIfFailed();
    CommonError common;
    try {
      common = action();
    } catch (...) {
      fail(currentError(map_->rank));
    }
    if (common) {
      throw Error(*common);
    }
  }

  // call() and runOnEachRank() may be used only inside guard().
  CommonError call(const Arguments& arguments);

  /// Collective: runs the local `step` on every rank. If it throws an Error on any rank, all return
  /// the error of the lowest such rank.
  CommonError runOnEachRank(const std::function<void()>& step);

  /// From any thread; see FailureState::abort().
  void abort(ErrorCode code) noexcept;

  /// Ends the communicator, tells the other ranks, and throws. No call may be running.
  [[noreturn]] void fail(const Error& error) { throw giveUp(error); }

  /// Like fail(), but returns the error instead of throwing it.
  Error giveUp(Error error) noexcept;

  std::chrono::milliseconds setTimeout(std::chrono::milliseconds timeout);

 private:
  /// One rank's error, as it travels to the others.
  struct SentError {
    ErrorCode code;
    ErrorText reason;
  };

  template <typename Check>
  const Call& checked(Collective collective, Check check);
  std::optional<Agreement> attempt(const Call& call, const Arguments& arguments);
  std::optional<Agreement> attemptPairwise(Call call, const Arguments& arguments);
  bool sharesOutLongBlocks(const Call& call) const;
  Error fetchError(int rank);
  const std::shared_ptr<Messenger>& makeMessenger();
  void interrupt(int culprit) noexcept;

  HostGroup* host() { return host_ ? &*host_ : nullptr; }

  std::shared_ptr<RankMap> map_;
  std::shared_ptr<FailureState> failure_ = std::make_shared<FailureState>();
  WaitPolicy policy_;
  PeerMonitor monitor_;  // monitor_ and host_ must outlive network_, whose threads may use them.
  std::optional<HostGroup> host_;
  std::unique_ptr<Transport> network_;
  std::optional<LossRelay> relay_;
  Router router_;
  CallChecker checker_;
  Fusion fusion_;
  BufferFold bufferFold_{router_, policy_};
  DeviceCalls deviceCalls_;
  SentError ownError_{};  // This rank's last local error, which fetchError() broadcasts.
  std::chrono::milliseconds firstTimeout_;
  std::mutex messengerMutex_;
  std::shared_ptr<Messenger> messenger_;
  std::atomic<bool> hasMessenger_{false};
};

}  // namespace allfold::detail
