#include "preload/pending_calls.h"

#include <sched.h>

#include "preload/comm_state.h"
#include "preload/eager_reduction.h"
#include "preload/requests.h"

namespace allfold::preload {
namespace {

using detail::CallQueue;

// Only a wait notices a dead rank or the timeout, so after so many tests the queue's thread waits.
constexpr int kTestsBeforeWorker = 20'000;

constinit thread_local bool isWaiting = false;

}  // namespace

class PendingCalls::Allreduce final : public Operation {
 public:
  Allreduce(std::shared_ptr<PendingCalls> calls, const ReductionCall& call,
            const Reduction& reduction, bool small)
      : calls_(std::move(calls)),
        reduction_(reduction),
        count_(static_cast<size_t>(call.inCount)),
        small_(small) {
    if (call.valid) {
      buffers_.emplace(call);
      bytes = spanOf(call.datatype, count_);
    }
  }

  bool isSmall() const { return small_; }

  void post(CommState& state) noexcept {
    attempt([&] {
      state.onRing([&](EagerRing& ring) {
        eager_.emplace(ring, state.comm(), kFunctions[static_cast<size_t>(Function::iallreduce)], 0,
                       codeOf(reduction_));
        if (small_) {
          postInput(*eager_, buffers_->in, bytes);
        } else {
          eager_->postEmpty(bytes, buffers_ ? EagerLabel::inBuffer : EagerLabel::invalid);
        }
      });
    });
  }

  bool isReady() const { return error_ || (eager_ && eager_->allHavePosted()); }

  void finish(CommState& state) noexcept {
    attempt([&] { run(state); });
    done.store(true, std::memory_order_release);  // Publishes the output and error_.
  }

  bool advance(bool waits) override {
    if (!calls_->advance(*this, waits)) {
      return false;
    }
    if (error_) {
      std::rethrow_exception(error_);
    }
    if (buffers_) {
      buffers_->copyOut();
    }
    return true;
  }

  size_t bytes = 0;
  bool queued = false;
  int tests = 0;
  std::atomic<bool> done = false;

 private:
  template <typename Step>
  void attempt(Step step) noexcept {
    try {
      if (!error_) {
        step();
      }
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): post() has set the one, and the other is set
  // in a valid call.
  void run(CommState& state) {
    Reason refusal = Reason::none;
    const std::optional<Error> mismatch = state.onRing([&](EagerRing& /*ring*/) {
      if (eager_->awaitSenders() != EagerLabel::inEntry) {
        refusal = eager_->agreeWithAll();
      }
      if (refusal == Reason::none) {
        eager_->expectEverywhere(bytes);
      }
      if (small_ && refusal == Reason::none && eager_->agreed()) {
        foldEntries(*eager_, state.comm(), nullptr, buffers_->out, count_, reduction_);
      }
      return eager_->finish();
    });
    if (mismatch) {
      throw Error(*mismatch);
    }
    if (refusal != Reason::none ||
        (!small_ && !state.runPending({Collective::allreduce, buffers_->in, buffers_->out, count_,
                                       reduction_}))) {
      detail::refuse("a rank gave MPI_Iallreduce an invalid argument");
    }
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  std::shared_ptr<PendingCalls> calls_;
  std::optional<HostBuffers> buffers_;
  std::optional<EagerCall> eager_;
  Reduction reduction_;
  size_t count_;
  bool small_;
  std::exception_ptr error_;
};

PendingCalls::PendingCalls(CommState& state)
    : state_(state), queue_(std::make_shared<CallQueue>(CallQueue::Worker::thread)) {}

PendingCalls::~PendingCalls() {
  queue_->close();
}

void PendingCalls::start(const ReductionCall& call, const Reduction& reduction) {
  const auto allreduce = std::make_shared<Allreduce>(
      shared_from_this(), call, reduction, call.valid && foldsInRing(state_.comm(), call));
  if (call.valid) {
    startRequest(allreduce, call.call, [&] { begin(allreduce); });
  } else {
    begin(allreduce);
  }
  last_ = allreduce;
}

void PendingCalls::begin(const std::shared_ptr<Allreduce>& allreduce) {
  // Relaxed: only this thread adds to it, and the lock orders the rest.
  if (const std::unique_lock lock(mutex_, std::try_to_lock);
      lock && allreduce->isSmall() && queued_.load(std::memory_order_relaxed) == 0) {
    if (posted_.size() == EagerRing::kMostOpenCalls ||
        postedBytes_ + allreduce->bytes > EagerRing::kMostOpenBytes) {
      finishPosted(nullptr, false);
    }
    if (posted_.size() < EagerRing::kMostOpenCalls &&
        postedBytes_ + allreduce->bytes <= EagerRing::kMostOpenBytes &&
        state_.ring()->hasRoom(allreduce->bytes)) {
      posted_.push_back(allreduce);
      postedBytes_ += allreduce->bytes;
      allreduce->post(state_);
      return;
    }
  }
  allreduce->queued = true;
  enqueue(allreduce, CallQueue::Start::deferred);
}

// With a null call, it only finishes those that have been posted.
void PendingCalls::enqueue(std::shared_ptr<Allreduce> allreduce, CallQueue::Start start) {
  const size_t added = allreduce ? 1 : 0;
  queued_.fetch_add(added, std::memory_order_relaxed);
  try {
    queue_->post(
        [self = shared_from_this(), own = std::move(allreduce)] {
          onWorkerThread = !isWaiting;
          const std::scoped_lock lock(self->mutex_);
          self->finishPosted(nullptr, true);
          if (own) {
            own->post(self->state_);
            own->finish(self->state_);
            self->queued_.fetch_sub(1, std::memory_order_relaxed);
          }
        },
        {}, CallQueue::Completion::independent, start);
  } catch (...) {
    queued_.fetch_sub(added, std::memory_order_relaxed);
    throw;
  }
}

// Up to `last`, or all if that is null.
void PendingCalls::finishPosted(const Allreduce* last, bool waits) noexcept {
  // Relaxed: the lock orders it.
  while (!posted_.empty() && (last == nullptr || !last->done.load(std::memory_order_relaxed)) &&
         (waits || posted_.front()->isReady())) {
    posted_.front()->finish(state_);
    postedBytes_ -= posted_.front()->bytes;
    posted_.pop_front();
  }
}

bool PendingCalls::advance(Allreduce& allreduce, bool waits) {
  // Acquire: pairs with Allreduce::finish().
  const auto done = [&] { return allreduce.done.load(std::memory_order_acquire); };
  if (done()) {
    return true;
  }
  if (allreduce.queued) {
    isWaiting = true;
    while (waits && queue_->runDeferred(&allreduce.done)) {
    }
    isWaiting = false;
  } else if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    finishPosted(&allreduce, waits);
    if (!done() && ++allreduce.tests == kTestsBeforeWorker) {
      enqueue(nullptr, CallQueue::Start::now);
    }
    return done();
  }
  if (!done()) {
    state_.abortIfRevoked();
    queue_->startDeferred();
    sched_yield();  // The queue's thread may have only this core.
  }
  return done();
}

// NOLINTNEXTLINE(bugprone-exception-escape): advance() enqueues nothing when it waits.
void PendingCalls::drain() noexcept {
  if (const std::shared_ptr<Allreduce> last = std::exchange(last_, {}).lock()) {
    while (!advance(*last, true)) {
      state_.progress();
    }
  }
  const std::scoped_lock lock(mutex_);  // Whoever finished the last call may still hold it.
}

}  // namespace allfold::preload
