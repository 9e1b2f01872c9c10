// Whether a communicator has failed, and why. It never recovers.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "base/errors.h"

namespace allfold::detail {

class FailureState {
 public:
  /// Marks the communicator as failed, from any thread. `code` is ErrorCode::aborted, or
  /// ErrorCode::system if this rank could not start a call.
  void abort(ErrorCode code) noexcept {
    int none = kNone;
    abortCode_.compare_exchange_strong(none, static_cast<int>(code));
  }

  /// Marks the communicator as failed with the error of a send or a receive, from any thread.
  void abort(const Error& error) noexcept {
    if (const std::scoped_lock lock(mutex_); !code()) {
      cause_ = error;
    }
    abort(error.code());
  }

  /// The error that the other calls of `rank` end with. Any thread may ask once code() has a value.
  Error cause(int rank) const noexcept {
    const std::scoped_lock lock(mutex_);
    return cause_ ? *cause_ : errorOfAbort(rank);
  }

  /// From any thread. Relaxed: it guards no data.
  bool isAborted() const { return abortCode_.load(std::memory_order_relaxed) != kNone; }

  /// From any thread: why the communicator has failed or is about to, if it has.
  std::optional<ErrorCode> code() const {
    const int recorded = recordedCode_.load(std::memory_order_relaxed);
    const int known = recorded != kNone ? recorded : abortCode_.load(std::memory_order_relaxed);
    return known == kNone ? std::nullopt : std::optional(static_cast<ErrorCode>(known));
  }

  // The remaining functions are only for the thread that runs the collectives.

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

  /// Records the failure of a collective on `rank`, and returns the error to throw. After an abort,
  /// that is the abort's cause, since `error` is only a consequence.
  Error record(Error error, int rank) noexcept {
    const std::scoped_lock lock(mutex_);
    if (const int aborted = abortCode_.load(); aborted != kNone && cause_) {
      error = *cause_;
    } else if (aborted == static_cast<int>(ErrorCode::aborted) ||
               (aborted != kNone && error.code() != ErrorCode::system)) {
      error = errorOfAbort(rank);
    }
    cause_ = cause_.value_or(error);
    error_ = error_.value_or(error);
    recordedCode_.store(static_cast<int>(error_->code()), std::memory_order_relaxed);
    return error;
  }

 private:
  static constexpr int kNone = -1;

  Error errorOfAbort(int rank) const noexcept {
    return abortCode_.load() == static_cast<int>(ErrorCode::aborted)
               ? makeError(ErrorCode::aborted, "the communicator was aborted", rank)
               : makeError(ErrorCode::system, "this rank lacked the resources to start a call",
                           rank);
  }

  // Sequentially consistent, so that record() sees it after the wake-up that follows an abort.
  std::atomic<int> abortCode_{kNone};
  std::atomic<int> recordedCode_{kNone};  // Relaxed: it guards no data.
  std::optional<Error> error_;            // Set once a collective has failed.
  mutable std::mutex mutex_;
  std::optional<Error> cause_;  // The first error of any call. Guarded by mutex_.
};

}  // namespace allfold::detail
