// A communicator's blocking calls: checks them, hands them on, and turns failures into errors.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "call/checker.h"
#include "comm/fusion.h"
#include "comm/router.h"
#include "device/calls.h"
#include "progress/failure.h"

namespace allfold::detail {

class Engine {
 public:
  /// An error that all ranks have reached together, and which so leaves them in step.
  using CommonError = std::optional<Error>;

  Engine(const Connector& connect, const Options& options);

  Transport& network() const { return network_; }
  Membership& membership() { return membership_; }
  Router& router() { return router_; }
  CallCompression& compression() { return checker_.compression(); }
  WaitPolicy& policy() { return policy_; }
  const std::shared_ptr<FailureState>& failure() const { return failure_; }
  std::string describe() const;

  void run(const Arguments& arguments) {
    guard([&] { return call(arguments); });
  }

  /// Runs an action that returns a CommonError, and throws that. Any exception from the action may
  /// leave this rank out of step with the others, so it ends the communicator.
  template <typename Action>
  void guard(Action action) {
    failure_->throwIfFailed();
    CommonError common;
    try {
      common = action();
    } catch (...) {
      fail(currentError(network_.rank()));
    }
    if (common) {
      throw Error(*common);
    }
  }

  // These two are for within guard().
  CommonError call(const Arguments& arguments);

  /// Runs a local step on every rank. If it throws an Error on any, all return it.
  CommonError together(const std::function<void()>& step);

  /// From any thread; see FailureState::abort().
  void abort(ErrorCode code) noexcept;

  /// Ends the communicator, tells the other ranks, and throws. No call may be running.
  [[noreturn]] void fail(Error error);

  std::chrono::milliseconds setTimeout(std::chrono::milliseconds timeout);

 private:
  /// One rank's error, as it travels to the others.
  struct Complaint {
    ErrorCode code;
    ErrorText reason;
  };

  template <typename Check>
  const Call& checked(Collective collective, Check check);
  std::optional<Agreement> attempt(const Call& call, const Arguments& arguments);
  std::optional<Agreement> attemptPairwise(Call call, const Arguments& arguments);
  Error fetchError(int rank);

  std::shared_ptr<FailureState> failure_ = std::make_shared<FailureState>();
  PeerMonitor monitor_;  // Before the network, whose threads may use it.
  WaitPolicy policy_;
  Membership membership_;
  Transport& network_;
  Router router_;
  CallChecker checker_;
  Fusion fusion_;
  DeviceCalls deviceCalls_;
  Complaint complaint_{};  // This rank's last.
};

}  // namespace allfold::detail
