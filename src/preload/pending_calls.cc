#include "preload/pending_calls.h"

#include <sched.h>

#include "preload/comm_state.h"

namespace allfold::preload {
namespace {

using detail::CallQueue;

// A test notices neither a dead rank nor the timeout. So after this many tests of one call, the
// queue's thread waits for the call.
constexpr int kTestsBeforeWorker = 20'000;

}  // namespace

class PendingCalls::Allreduce final : public Operation {
 public:
  Allreduce(std::shared_ptr<PendingCalls> calls, const ReductionCall& call,
            const Reduction& reduction)
      : arguments{.collective = Collective::allreduce,
                  .count = static_cast<size_t>(call.inCount),
                  .reduction = reduction,
                  .localError = call.valid ? nullptr : CommState::kRefusal,
                  .waiting = detail::Waiting::later},
        calls_(std::move(calls)) {
    if (call.valid) {
      arguments.in = buffers_.emplace(call).in;
      arguments.out = buffers_->out;
    }
  }

  size_t bytes() const { return arguments.count * arguments.reduction.elementSize(); }

  void run(CommState& state) noexcept {
    try {
      detail::Adapter::run(state.team(), arguments);
    } catch (...) {
      error_ = std::current_exception();
    }
    done.store(true, std::memory_order_release);  // Publishes the output and error_.
  }

  bool isDone() const { return done.load(std::memory_order_acquire); }  // Pairs with run().

  void help() noexcept override { calls_->help(*this); }

  bool poll(bool hurries) override {
    if (!isDone() && !calls_->poll(*this, hurries)) {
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

  detail::Arguments arguments;
  bool queued = false;
  int tests = 0;
  std::atomic<bool> done = false;

 private:
  std::shared_ptr<PendingCalls> calls_;
  std::optional<HostBuffers> buffers_;
  std::exception_ptr error_;
};

PendingCalls::PendingCalls(CommState& state)
    : state_(state), queue_(std::make_shared<CallQueue>(CallQueue::Worker::thread)) {}

PendingCalls::~PendingCalls() {
  queue_->close();
}

void PendingCalls::start(const ReductionCall& call, const Reduction& reduction) {
  const auto allreduce = std::make_shared<Allreduce>(shared_from_this(), call, reduction);
  const auto begin = [&] {
    if (!call.fitsEntry(state_.comm()) || !postAtOnce(allreduce)) {
      allreduce->queued = true;
      enqueue(allreduce, CallQueue::Start::deferred);
    }
  };
  call.valid ? startRequest(allreduce, call.call, state_.lastRequest(), std::ref(begin)) : begin();
  last_ = allreduce;
}

bool PendingCalls::postAtOnce(const std::shared_ptr<Allreduce>& allreduce) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  // Relaxed: only this thread adds to it, and the lock orders the rest.
  if (!lock || queued_.load(std::memory_order_relaxed) > 0) {
    return false;
  }
  const auto hasRoom = [&] {
    return posted_.size() < HostHandshake::kMostEarlyCalls &&
           postedBytes_ + allreduce->bytes() <= HostHandshake::kMostEarlyBytes;
  };
  if (!hasRoom()) {
    finishPosted(nullptr, false);
  }
  if (!hasRoom()) {
    return false;
  }
  // Record the call before posting it: push_back may throw, and a post cannot be taken back.
  posted_.push_back(allreduce);
  postedBytes_ += allreduce->bytes();
  if (detail::Adapter::postEarly(state_.team(), allreduce->arguments)) {
    return true;
  }
  posted_.pop_back();
  postedBytes_ -= allreduce->bytes();
  return false;
}

// Queues a job that finishes the posted calls, and then runs `allreduce` unless it is null.
void PendingCalls::enqueue(std::shared_ptr<Allreduce> allreduce, CallQueue::Start start) {
  const size_t added = allreduce ? 1 : 0;
  queued_.fetch_add(added, std::memory_order_relaxed);
  try {
    queue_->post(
        [self = shared_from_this(), own = std::move(allreduce)] {
          const std::scoped_lock lock(self->mutex_);
          self->finishPosted(nullptr, true);
          if (own) {
            own->run(self->state_);
            self->queued_.fetch_sub(1, std::memory_order_relaxed);
          }
        },
        {}, CallQueue::Completion::independent, start);
  } catch (...) {
    queued_.fetch_sub(added, std::memory_order_relaxed);
    throw;
  }
}

// Finishes the posted calls in order, up to `last`, or all if `last` is null. Without `waits`, it
// stops at the first call that would block.
void PendingCalls::finishPosted(const Allreduce* last, bool waits) noexcept {
  while (!posted_.empty() && (last == nullptr || !last->isDone()) &&
         (waits || state_.hasFailed() || state_.onlyHost()->handshake.isReady())) {
    posted_.front()->run(state_);
    postedBytes_ -= posted_.front()->bytes();
    posted_.pop_front();
  }
}

void PendingCalls::help(Allreduce& allreduce) noexcept {
  if (allreduce.isDone()) {
    return;
  }
  if (allreduce.queued) {
    while (queue_->runDeferred(&allreduce.done)) {
    }
  } else if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    finishPosted(&allreduce, true);
  }
}

bool PendingCalls::poll(Allreduce& allreduce, bool hurries) {
  if (!hurries) {
    return false;
  }
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && !allreduce.queued) {
    finishPosted(&allreduce, false);
    if (!allreduce.isDone() && ++allreduce.tests == kTestsBeforeWorker) {
      enqueue(nullptr, CallQueue::Start::now);
    }
    return allreduce.isDone();
  }
  hurry();
  return allreduce.isDone();
}

void PendingCalls::hurry() {
  state_.abortIfRevoked();
  queue_->startDeferred();
  sched_yield();  // The queue's thread may have only this core.
}

void PendingCalls::drain() noexcept {
  if (const std::shared_ptr<Allreduce> last = std::exchange(last_, {}).lock()) {
    for (help(*last); !last->isDone(); help(*last)) {
      hurry();
      state_.moveMessages();
    }
  }
  const std::scoped_lock lock(mutex_);  // Whoever finished the last call may still hold it.
}

}  // namespace allfold::preload
