// The outcome of a call that may end on another thread.
#pragma once

#include <atomic>
#include <exception>

#include "base/fork.h"
#include "base/text.h"

namespace allfold::detail {

class Outcome {
 public:
  /// A waiter may destroy this object as soon as finish() has marked it done.
  void finish(std::exception_ptr error) noexcept {
    error_ = std::move(error);
    done_.store(true, std::memory_order_release);  // Publishes the output and error_.
  }

  bool isDone() const {
    // Acquire: pairs with finish().
    return done_.load(std::memory_order_acquire) || !forkGeneration_.isCurrent();
  }

  /// Call this only once isDone() is true.
  void throwIfFailed() const {
    if (!forkGeneration_.isCurrent()) {
      refuse("the request belongs to the process that this one was forked from");
    }
    if (error_) {
      std::rethrow_exception(error_);
    }
  }

 protected:
  // sleep() blocks until finish() and wake() have run. Relaxed: the waiter then calls isDone(),
  // which synchronises.
  void sleep() const { done_.wait(false, std::memory_order_relaxed); }
  void wake() { done_.notify_all(); }

 private:
  ForkGeneration forkGeneration_;
  std::exception_ptr error_;
  std::atomic<bool> done_{false};
};

/// What a Request refers to.
class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  virtual bool test() noexcept = 0;
  virtual const Outcome& wait() noexcept = 0;
};

}  // namespace allfold::detail
