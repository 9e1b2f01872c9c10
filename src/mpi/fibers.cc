// The state that fibers share has no lock. They serve only MPI below MPI_THREAD_MULTIPLE, where the
// program already lets one thread at a time into MPI, and so into these communicators.
#include "mpi/fibers.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <optional>
#include <thread>
#include <utility>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/mapping.h"
#include "base/stack_switch.h"

namespace allfold::detail {
namespace {

class Fiber final : public Driver {
 public:
  Fiber(WaitPolicy& policy, std::function<void()> work)
      : policy_(policy), work_(std::move(work)), stack_(mapPrivate(kStackBytes)) {
    if (mprotect(stack_.get(), kPageBytes, PROT_NONE) != 0) {
      throw systemError("make a guard page against stack overflow", errno);
    }
  }

  void start() noexcept override {
    if (!std::exchange(busy_, true)) {
      launch();
    }
    driveAll(false);
  }

  Poll poller() const override { return driveAll; }

  /// Resumes every busy fiber once, and returns the shortest sleep that any asked for. `waits` says
  /// that the caller will do nothing else before it polls again.
  static Nanoseconds resumeAll(bool waits) {
    Nanoseconds nap = Nanoseconds::max();
    for (Fiber** link = &firstBusy; *link != nullptr;) {
      Fiber& fiber = **link;
      fiber.resume(waits);
      nap = std::min(nap, fiber.nap_);
      if (!fiber.busy_) {
        *link = fiber.nextBusy_;
      } else {
        link = &fiber.nextBusy_;
      }
    }
    return nap;
  }

 private:
  static constexpr size_t kStackBytes = 2 * kMiB;

  static bool anyOversubscribed() {
    const Fiber* fiber = firstBusy;
    while (fiber != nullptr && !fiber->policy_.oversubscribed) {
      fiber = fiber->nextBusy_;
    }
    return fiber != nullptr;
  }

  static void driveAll(bool block) {
    const Nanoseconds nap = resumeAll(block);
    if (block && firstBusy != nullptr) {
      if (nap.count() > 0) {
        std::this_thread::sleep_for(nap);
      } else {
        anyOversubscribed() ? static_cast<void>(sched_yield()) : yieldIfHarmless();
      }
    }
  }

  void launch() {
    getcontext(&fiber_);
    fiber_.uc_stack.ss_sp = stack_.get();
    fiber_.uc_stack.ss_size = kStackBytes;
    fiber_.uc_link = &caller_;
    makecontext(&fiber_, [] { running->work(); }, 0);
    nextBusy_ = std::exchange(firstBusy, this);
  }

  void resume(bool callerWaits) {
    using Clock = std::chrono::steady_clock;
    if (leftAt_) {
      policy_.unattended += Clock::now() - *leftAt_;
    }
    running = this;
    nap_ = Nanoseconds::zero();
    // Switching to a ucontext restores its saved signal mask. Refresh that mask first, since the
    // program may have changed its own.
    pthread_sigmask(SIG_SETMASK, nullptr, &fiber_.uc_sigmask);
    switchTo(fiber_, {stack_.get(), kStackBytes}, caller_);
    leftAt_ = busy_ && !callerWaits ? std::optional(Clock::now()) : std::nullopt;
  }

  void work() {
    Stack callers = arrive(nullptr);
    policy_.suspend = [&](Nanoseconds nap) {
      nap_ = nap;
      callers = switchTo(caller_, callers, fiber_);
    };
    work_();
    busy_ = false;
    policy_.suspend = nullptr;
    leaveFor(callers, nullptr);
  }

  static inline Fiber* firstBusy = nullptr;
  static inline Fiber* running = nullptr;  // makecontext cannot pass a pointer.

  WaitPolicy& policy_;
  std::function<void()> work_;
  Mapping stack_;
  ucontext_t fiber_{};
  ucontext_t caller_{};
  bool busy_ = false;
  Nanoseconds nap_{};  // How long the suspended wait wanted to sleep.
  std::optional<std::chrono::steady_clock::time_point> leftAt_;
  Fiber* nextBusy_ = nullptr;
};

}  // namespace

std::unique_ptr<Driver> makeFiber(WaitPolicy& policy, std::function<void()> work) {
  return std::make_unique<Fiber>(policy, std::move(work));
}

Nanoseconds driveFibers() {
  return Fiber::resumeAll(true);
}

}  // namespace allfold::detail
