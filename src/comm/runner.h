// Asynchronous calls are the engine's blocking calls, run in order somewhere else.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "base/fork.h"
#include "comm/engine.h"

namespace allfold::detail {

class Job {
 public:
  /// Lets a job without a thread of its own make progress. It may rest if `block` is set.
  using Drive = void (*)(bool block);

  Job(const Arguments& arguments, std::shared_ptr<StreamMark> after, Drive drive)
      : arguments_(arguments),
        buffers_(arguments.buffers.begin(), arguments.buffers.end()),
        after_(std::move(after)),
        drive_(drive) {
    arguments_.after = after_.get();
    arguments_.buffers = buffers_;
    if (arguments.inShape != nullptr) {
      arguments_.inShape = &inShape_.emplace(*arguments.inShape);
      arguments_.outShape = &outShape_.emplace(*arguments.outShape);
    }
  }

  void run(Engine& engine) noexcept {
    try {
      engine.run(arguments_);
    } catch (...) {
      error_ = std::current_exception();
    }
    done_.store(true, std::memory_order_release);  // Publishes the output and error_.
    done_.notify_all();
  }

  bool test() {
    if (!done() && drive_ != nullptr) {
      drive_(false);
    }
    return done();
  }

  void wait() noexcept {
    while (!done()) {
      if (drive_ != nullptr) {
        drive_(true);
      } else {
        done_.wait(false, std::memory_order_relaxed);  // done() synchronises.
      }
    }
  }

  /// For a job that has finished.
  void throwIfFailed() const {
    if (!birthplace_.isHere()) {
      refuse("the request belongs to the process that this one was forked from");
    }
    if (error_) {
      std::rethrow_exception(error_);
    }
  }

 private:
  bool done() const {
    return done_.load(std::memory_order_acquire) || !birthplace_.isHere();  // Pairs with run().
  }

  Arguments arguments_;
  std::vector<Buffer> buffers_;
  std::optional<Shape> inShape_;
  std::optional<Shape> outShape_;
  std::shared_ptr<StreamMark> after_;
  Birthplace birthplace_;
  Drive drive_;
  std::exception_ptr error_;
  std::atomic<bool> done_{false};
};

/// It is destroyed only after its jobs have finished.
class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  virtual std::shared_ptr<Job> submit(const Arguments& arguments,
                                      std::shared_ptr<StreamMark> after) = 0;
};

/// Runs jobs on a thread of its own.
std::unique_ptr<Runner> makeThreadRunner(Engine& engine);

/// For MPI below MPI_THREAD_MULTIPLE: runs jobs on a stack of its own, inside the caller's tests
/// and waits. Those drive every such runner, so ranks may wait for communicators in any order.
std::unique_ptr<Runner> makeFiberRunner(Engine& engine);

}  // namespace allfold::detail
