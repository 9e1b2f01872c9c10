// The state that fibers share has no lock. They serve only MPI below MPI_THREAD_MULTIPLE, where the
// program already lets one thread at a time into MPI, and so into these communicators.
#include <sched.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <thread>

#include "comm/adapter.h"
#include "comm/runner.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace allfold::detail {
namespace {

struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;
};

// AddressSanitizer must know which stack is in use, or an exception leaves stale marks on it.
#ifdef __SANITIZE_ADDRESS__
void leaveFor(Stack next, void** frames) {
  __sanitizer_start_switch_fiber(frames, next.bottom, next.bytes);
}

Stack arrive(void* frames) {
  Stack previous;
  __sanitizer_finish_switch_fiber(frames, &previous.bottom, &previous.bytes);
  return previous;
}
#else
void leaveFor(Stack /*next*/, void** /*frames*/) {}

Stack arrive(void* /*frames*/) {
  return {};
}
#endif

/// Returns the stack that switched back.
Stack switchTo(const ucontext_t& next, Stack stack, ucontext_t& own) {
  void* frames = nullptr;
  leaveFor(stack, &frames);
  swapcontext(&own, &next);
  return arrive(frames);
}

class FiberRunner final : public Runner {
 public:
  explicit FiberRunner(Engine& engine) : engine_(engine), stack_(mapPrivate(kStackBytes)) {
    mprotect(stack_.get(), kPartAlignment, PROT_NONE);  // An overflow faults.
  }

  std::shared_ptr<Job> submit(const Arguments& arguments,
                              std::shared_ptr<StreamMark> after) override {
    auto job = std::make_shared<Job>(arguments, std::move(after), driveAll);
    jobs_.push_back(job);
    if (jobs_.size() == 1) {
      launch();
    }
    driveAll(false);
    return job;
  }

  static Nanoseconds resumeAll() {
    Nanoseconds nap = Nanoseconds::max();
    for (FiberRunner** link = &firstBusy; *link != nullptr;) {
      FiberRunner& runner = **link;
      runner.resume();
      nap = std::min(nap, runner.nap_);
      if (runner.jobs_.empty()) {
        *link = runner.nextBusy_;
      } else {
        link = &runner.nextBusy_;
      }
    }
    return nap;
  }

 private:
  static constexpr size_t kStackBytes = 2 * kMiB;

  static bool anyCrowded() {
    FiberRunner* runner = firstBusy;
    while (runner != nullptr && !runner->engine_.policy().crowded) {
      runner = runner->nextBusy_;
    }
    return runner != nullptr;
  }

  static void driveAll(bool block) {
    const Nanoseconds nap = resumeAll();
    if (block && firstBusy != nullptr) {
      if (nap.count() > 0) {
        std::this_thread::sleep_for(nap);
      } else {
        anyCrowded() ? static_cast<void>(sched_yield()) : yieldIfHarmless();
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

  void resume() {
    running = this;
    nap_ = Nanoseconds::zero();
    // A context brings its own signal mask back, but the program may have changed it since.
    pthread_sigmask(SIG_SETMASK, nullptr, &fiber_.uc_sigmask);
    switchTo(fiber_, {stack_.get(), kStackBytes}, caller_);
  }

  void work() {
    Stack callers = arrive(nullptr);
    engine_.policy().suspend = [&](Nanoseconds nap) {
      nap_ = nap;
      callers = switchTo(caller_, callers, fiber_);
    };
    for (; !jobs_.empty(); jobs_.pop_front()) {
      jobs_.front()->run(engine_);
    }
    engine_.policy().suspend = nullptr;
    leaveFor(callers, nullptr);
  }

  static inline FiberRunner* firstBusy = nullptr;
  static inline FiberRunner* running = nullptr;  // makecontext cannot pass a pointer.

  Engine& engine_;
  Mapping stack_;
  ucontext_t fiber_{};
  ucontext_t caller_{};
  std::deque<std::shared_ptr<Job>> jobs_;
  Nanoseconds nap_{};  // How long the suspended wait wanted to sleep.
  FiberRunner* nextBusy_ = nullptr;
};

}  // namespace

std::unique_ptr<Runner> makeFiberRunner(Engine& engine) {
  return std::make_unique<FiberRunner>(engine);
}

Nanoseconds driveFibers() {
  return FiberRunner::resumeAll();
}

}  // namespace allfold::detail
