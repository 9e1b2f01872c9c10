// The outcome of an asynchronous call, which its Request shares with the queue.
#pragma once

#include <atomic>
#include <exception>

#include "base/driver.h"
#include "base/fork.h"
#include "base/text.h"

namespace allfold::detail {

class Job {
 public:
  /// `poll` is null if a thread runs the call.
  explicit Job(Driver::Poll poll) : poll_(poll) {}

  template <typename Call>
  void run(Call call) noexcept {
    try {
      call();
    } catch (...) {
      error_ = std::current_exception();
    }
    done_.store(true, std::memory_order_release);  // Publishes the output and error_.
    done_.notify_all();
  }

  bool test() {
    if (!done() && poll_ != nullptr) {
      poll_(false);
    }
    return done();
  }

  void wait() noexcept {
    while (!done()) {
      if (poll_ != nullptr) {
        poll_(true);
      } else {
        done_.wait(false, std::memory_order_relaxed);  // done() synchronises.
      }
    }
  }

  /// For a job that has finished.
  void throwIfFailed() const {
    if (!forkGeneration_.isCurrent()) {
      refuse("the request belongs to the process that this one was forked from");
    }
    if (error_) {
      std::rethrow_exception(error_);
    }
  }

 private:
  bool done() const {
    // Acquire: pairs with run().
    return done_.load(std::memory_order_acquire) || !forkGeneration_.isCurrent();
  }

  ForkGeneration forkGeneration_;
  Driver::Poll poll_;
  std::exception_ptr error_;
  std::atomic<bool> done_{false};
};

}  // namespace allfold::detail
