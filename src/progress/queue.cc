#include "progress/queue.h"

#include <algorithm>
#include <utility>

#include "progress/workers.h"

namespace allfold::detail {
namespace {

constexpr std::chrono::milliseconds kDeferral{1};

// While deferred calls keep coming, the worker polls, so that posting one needs no system call.
constexpr std::chrono::milliseconds kPollFor{20};

thread_local const CallQueue* servedQueue = nullptr;  // Set on the threads of a queue.
thread_local CallQueue::Reservation* runningCallback = nullptr;

// A call made inside a callback must not wait for earlier completions, because this thread may be
// running one of them.
CallQueue::Completion unlessInCallback(CallQueue::Completion completion) {
  const bool inCallback = servedQueue != nullptr || runningCallback != nullptr;
  return inCallback ? CallQueue::Completion::independent : completion;
}

}  // namespace

struct CallQueue::Job : Entry {
  Job() : Entry(Kind::waitingJob) {}

  std::function<void()> call;
  std::function<void()> complete;
  Completion completion = Completion::independent;
};

CallQueue::CallQueue(Worker worker) : worker_(worker), workers_(Workers::ofThisProcess()) {}

void CallQueue::Entry::linkBefore(Entry& later) {
  previous = later.previous;
  next = &later;
  previous->next = this;
  later.previous = this;
}

void CallQueue::Entry::unlink() {
  previous->next = next;
  next->previous = previous;
  previous = next = this;
}

CallQueue::Turn::Turn(CallQueue& queue, Completion completion)
    : queue_(queue), completion_(unlessInCallback(completion)) {
  Lock lock(queue.mutex_);
  entry_.linkBefore(queue.placeOfNextCall());
  while (queue.order_.next != &entry_) {
    queue.endDeferral();
    queue.waitBehindFirst(lock, queue.progressed_);
  }
}

CallQueue::Turn::~Turn() {
  Lock lock(queue_.mutex_);
  queue_.remove(entry_);
  if (completion_ == Completion::afterEarlier) {
    entry_.linkBefore(queue_.completing_);
    queue_.awaitEarlierCompletions(lock, entry_);
    entry_.unlink();
    queue_.progressed_.notify_all();
  }
}

CallQueue::Reservation::Reservation(std::shared_ptr<CallQueue> queue) {
  // A callback that adds this one may wait for it. So on each queue where the running callback has
  // a place, this one takes a place ahead of it.
  if (runningCallback != nullptr) {
    for (const Place& outer : runningCallback->places_) {
      if (outer.queue != queue) {
        places_.emplace_back(outer.queue);
      }
    }
  }
  places_.emplace_back(std::move(queue));
}

void CallQueue::Reservation::run(const std::function<void()>& callback) {
  const auto end = [this, outer = std::exchange(runningCallback, this)](Reservation* /*self*/) {
    runningCallback = outer;
    places_.clear();
  };
  const std::unique_ptr<Reservation, decltype(end)> guard(this, end);
  callback();
}

CallQueue::Reservation::Place::Place(std::shared_ptr<CallQueue> owner) : queue(std::move(owner)) {
  const std::scoped_lock lock(queue->mutex_);
  if (!queue->cancelled_) {
    entry.linkBefore(queue->placeOfNextCall());
  }
}

CallQueue::Reservation::Place::~Place() {
  const std::scoped_lock lock(queue->mutex_);
  queue->remove(entry);
}

void CallQueue::post(std::function<void()> call, std::function<void()> complete,
                     Completion completion, Start start) {
  auto job = std::make_unique<Job>();
  job->call = std::move(call);
  job->complete = std::move(complete);
  job->completion = unlessInCallback(completion);
  {
    const std::scoped_lock lock(mutex_);
    keepOneThreadFree();
    job.release()->linkBefore(placeOfNextCall());  // runFirstJob() deletes the job.
    ++unfinished_;
    if (++waitingJobs_ == 1 && start == Start::deferred) {
      deferredUntil_ = Clock::now() + kDeferral;
      pollUntil_ = deferredUntil_ + kPollFor;
    } else if (start == Start::now) {
      deferredUntil_ = Clock::time_point::min();
    }
    if (isDeferring() && pollingThreads_ > 0) {
      return;
    }
  }
  jobDue_.notify_one();
}

void CallQueue::runWaiting() {
  for (Lock lock(mutex_); order_.next->kind == Entry::Kind::waitingJob;) {
    runFirstJob(lock);
  }
}

bool CallQueue::runDeferred(const std::atomic<bool>* done) {
  Lock lock(mutex_);
  // Relaxed: the lock orders the load after the call that set `done`.
  if (done != nullptr && done->load(std::memory_order_relaxed)) {
    return false;
  }
  // A queue's thread must not run the call: a barrier would wait for the completion that this
  // thread is in the middle of.
  if (servedQueue != nullptr || order_.next->kind != Entry::Kind::waitingJob || !isDeferring()) {
    return false;
  }
  runFirstJob(lock, false);
  return true;
}

void CallQueue::startDeferred() {
  const std::scoped_lock lock(mutex_);
  endDeferral();
}

void CallQueue::endDeferral() {
  if (isDeferring() && waitingJobs_ > 0) {
    deferredUntil_ = Clock::time_point::min();
    jobDue_.notify_one();
  }
}

void CallQueue::awaitCallbacks() {
  // Wait until no reservation lies ahead of the place that this thread's next call would take.
  for (Lock lock(mutex_); &firstReservationOrEnd() != &placeOfNextCall();) {
    waitBehindFirst(lock, progressed_);
  }
}

void CallQueue::setTimeout(std::chrono::milliseconds timeout) {
  const std::scoped_lock lock(mutex_);
  timeout_ = timeout;
}

void CallQueue::cancelReservations() {
  const std::scoped_lock lock(mutex_);
  removeReservations();
}

bool CallQueue::isIdle() {
  const std::scoped_lock lock(mutex_);
  return unfinished_ == 0;
}

void CallQueue::drain() {
  Lock lock(mutex_);
  endDeferral();
  progressed_.wait(lock, [&] { return servedQueue != nullptr || unfinished_ == 0; });
}

void CallQueue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  jobDue_.notify_all();
}

// The entry that this thread's next call goes before.
CallQueue::Entry& CallQueue::placeOfNextCall() {
  if (runningCallback != nullptr) {
    for (Reservation::Place& place : runningCallback->places_) {
      if (place.queue.get() == this && place.entry.isLinked()) {
        return place.entry;
      }
    }
  } else if (servedQueue == this) {
    // This is a callback without a reservation. Its calls go ahead of all reservations, whose
    // callbacks may be waiting for this thread.
    return firstReservationOrEnd();
  }
  return order_;
}

CallQueue::Entry& CallQueue::firstReservationOrEnd() {
  Entry* entry = order_.next;
  while (entry != &order_ && entry->kind != Entry::Kind::reservation) {
    entry = entry->next;
  }
  return *entry;
}

void CallQueue::remove(Entry& entry) {
  entry.unlink();
  deadline_ = Clock::time_point::max();
  progressed_.notify_all();
  if (waitingJobs_ > 0 && (!isDeferring() || pollingThreads_ == 0)) {
    jobDue_.notify_one();
  }
}

void CallQueue::removeReservations() {
  cancelled_ = true;
  for (Entry* next = order_.next; next != &order_;) {
    Entry& entry = *std::exchange(next, next->next);
    if (entry.kind == Entry::Kind::reservation) {
      remove(entry);
    }
  }
  progressed_.notify_all();
}

// Waits for a change in the queue, with a timeout only if a reservation is at its head. A call
// times out by itself, but a callback does not, and may be waiting for a later call.
void CallQueue::waitBehindFirst(Lock& lock, std::condition_variable& changed) {
  if (order_.next->kind != Entry::Kind::reservation) {
    changed.wait(lock);
    return;
  }
  const Clock::time_point now = Clock::now();
  const Clock::time_point deadline = deadline_ = std::min(deadline_, now + timeout_);
  if (now < deadline) {
    changed.wait_until(lock, deadline);
  } else {
    timedOut_.store(true, std::memory_order_relaxed);
    removeReservations();
  }
}

void CallQueue::awaitEarlierCompletions(Lock& lock, const Entry& entry) {
  progressed_.wait_for(lock, timeout_, [&] { return cancelled_ || completing_.next == &entry; });
}

// Starts another thread if all are in completions. A completion runs the user's callbacks, which
// may block until a later call has run.
void CallQueue::keepOneThreadFree() {
  if (freeThreads_ == 0 && worker_ != Worker::driver) {
    using enum Workers::Signals;
    workers_->run(worker_ == Worker::thread ? blocked : leftAlone,
                  [self = shared_from_this()] { self->work(); });
    ++freeThreads_;
  }
}

void CallQueue::work() {
  servedQueue = this;
  Lock lock(mutex_);
  for (auto now = Clock::now(); waitingJobs_ > 0 || (!closed_ && now < pollUntil_);
       now = Clock::now()) {
    if (waitingJobs_ == 0 || now < deferredUntil_) {
      ++pollingThreads_;
      const Clock::time_point until = waitingJobs_ > 0 ? deferredUntil_ : now + kDeferral;
      jobDue_.wait_until(lock, until);
      --pollingThreads_;
    } else if (order_.next->kind == Entry::Kind::waitingJob) {
      runFirstJob(lock);
    } else {
      waitBehindFirst(lock, jobDue_);
    }
  }
  servedQueue = nullptr;
  --freeThreads_;
  jobDue_.notify_all();
}

void CallQueue::runFirstJob(Lock& lock, bool onWorker) {
  const std::unique_ptr<Job> job(static_cast<Job*>(order_.next));
  job->kind = Entry::Kind::other;
  --waitingJobs_;
  lock.unlock();
  job->call();

  lock.lock();
  if (!job->complete) {
    --unfinished_;
    remove(*job);
    return;
  }
  freeThreads_ -= onWorker ? 1 : 0;
  if (waitingJobs_ > 0) {
    try {
      keepOneThreadFree();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): this thread runs them later.
    }
  }
  remove(*job);
  job->linkBefore(completing_);
  if (job->completion == Completion::afterEarlier) {
    awaitEarlierCompletions(lock, *job);
  }
  lock.unlock();
  job->complete();
  job->call = job->complete = nullptr;  // Not under the lock: freeing a tensor may take the GIL.

  lock.lock();
  job->unlink();
  freeThreads_ += onWorker ? 1 : 0;
  --unfinished_;
  progressed_.notify_all();
}

}  // namespace allfold::detail
