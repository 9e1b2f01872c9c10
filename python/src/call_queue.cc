#include "call_queue.h"

#include <pthread.h>

#include <system_error>
#include <thread>

namespace allfold::pytorch {
namespace {

thread_local bool onQueueThread = false;

}  // namespace

CallQueue::Turn::Turn(CallQueue& queue) : queue_(queue) {
  std::unique_lock lock(queue.mutex_);
  const uint64_t ticket = queue.issued_++;
  queue.progressed_.wait(lock, [&] { return queue.serving_ == ticket; });
}

CallQueue::Turn::~Turn() {
  const std::scoped_lock lock(queue_.mutex_);
  queue_.endTurn();
}

void CallQueue::post(std::function<void()> call, std::function<void()> complete) {
  {
    const std::scoped_lock lock(mutex_);
    keepOneThreadFree();
    jobs_.push_back({issued_++, std::move(call), std::move(complete)});
    ++unfinished_;
  }
  jobDue_.notify_one();
}

bool CallQueue::isIdle() {
  const std::scoped_lock lock(mutex_);
  return unfinished_ == 0;
}

void CallQueue::drain() {
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [&] { return onQueueThread || unfinished_ == 0; });
}

void CallQueue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  jobDue_.notify_all();
}

void CallQueue::endTurn() {
  ++serving_;
  progressed_.notify_all();
  if (jobIsDue()) {
    jobDue_.notify_one();
  }
}

// A completion runs the user's callbacks, which may block until a later call has run.
void CallQueue::keepOneThreadFree() {
  if (freeThreads_ == 0) {
    std::thread([self = shared_from_this()] { self->work(); }).detach();
    ++freeThreads_;
  }
}

void CallQueue::work() {
  pthread_setname_np(pthread_self(), "allfold-calls");
  onQueueThread = true;
  std::unique_lock lock(mutex_);
  while (true) {
    jobDue_.wait(lock, [&] { return jobIsDue() || (closed_ && jobs_.empty()); });
    if (jobs_.empty()) {
      --freeThreads_;
      jobDue_.notify_all();
      return;
    }
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job.call();

    lock.lock();
    --freeThreads_;
    if (!jobs_.empty()) {
      try {
        keepOneThreadFree();
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): this one goes on later.
      }
    }
    endTurn();
    lock.unlock();
    job.complete();
    job = {};  // Not under the lock: freeing a tensor may take the GIL.

    lock.lock();
    ++freeThreads_;
    --unfinished_;
    progressed_.notify_all();
  }
}

}  // namespace allfold::pytorch
