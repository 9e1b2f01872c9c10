// Whether a communicator has failed, and why. It never recovers.
#pragma once

#include <atomic>
#include <optional>

#include "base/errors.h"

namespace allfold::detail {

class FailureState {
 public:
  /// From any thread. `code` is aborted, or system for a rank that could not make a call.
  void abort(ErrorCode code) noexcept {
    int none = kNone;
    abortCode_.compare_exchange_strong(none, static_cast<int>(code));
  }

  /// From any thread. Relaxed: it guards no data.
  bool isAborted() const { return abortCode_.load(std::memory_order_relaxed) != kNone; }

  /// From any thread: why the communicator has failed or is about to, if it has.
  std::optional<ErrorCode> code() const {
    const int recorded = recordedCode_.load(std::memory_order_relaxed);
    const int known = recorded != kNone ? recorded : abortCode_.load(std::memory_order_relaxed);
    return known == kNone ? std::nullopt : std::optional(static_cast<ErrorCode>(known));
  }

  // The rest is for the thread that is making calls.

  void throwIfAborted() const {
    if (isAborted()) [[unlikely]] {
      throw Error(ErrorCode::aborted, "the communicator was aborted");
    }
  }

  bool hasFailed() const { return error_.has_value(); }

  void throwIfFailed() const {
    if (error_) [[unlikely]] {
      throw reworded(*error_, "the communicator has failed: ");
    }
  }

  /// Returns what to throw on `rank` for `error`: after an abort, whatever broke, that broke it.
  Error record(Error error, int rank) noexcept {
    const int aborted = abortCode_.load();
    if (aborted == static_cast<int>(ErrorCode::aborted)) {
      error = makeError(ErrorCode::aborted, "the communicator was aborted", rank);
    } else if (aborted != kNone && error.code() != ErrorCode::system) {
      error = makeError(ErrorCode::system, "this rank lacked the resources to start a call", rank);
    }
    error_ = error_.value_or(error);
    recordedCode_.store(static_cast<int>(error_->code()), std::memory_order_relaxed);
    return error;
  }

 private:
  static constexpr int kNone = -1;

  // Sequentially consistent, so that record() sees it after the wake-up that follows an abort.
  std::atomic<int> abortCode_{kNone};
  std::atomic<int> recordedCode_{kNone};  // Relaxed: it guards no data.
  std::optional<Error> error_;
};

}  // namespace allfold::detail
