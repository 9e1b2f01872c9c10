#include "base/thread_pool.h"

#include <algorithm>

#include "base/backoff.h"
#include "base/limits.h"
#include "base/signals.h"

namespace allfold::detail {
namespace {

// How long an idle worker spins before it sleeps. This is longer than the gaps between the steps of
// a call, and too short to slow down the program's own work.
constexpr std::chrono::microseconds kSpinFor{100};
constexpr std::chrono::milliseconds kCountEvery{1};
constexpr unsigned kSpinsPerLook = 64;

}  // namespace

// `awake` and `stopping_` carry no data. They are sequentially consistent so that a worker that is
// falling asleep sees one of the two.
ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (Worker& worker : workers_) {
    worker.awake = true;
    worker.awake.notify_one();
    if (worker.thread.joinable()) {
      worker.thread.join();
    }
  }
}

size_t ThreadPool::wakeWorkers(ThreadBudget budget) noexcept {
  const size_t most = std::min(budget.most - 1, mostWorkers_);
  wanted_ = std::min(wanted_, most);
  if (budget.ranksOnMachine == 0) {
    wanted_ = most;
  } else if (wanted_ == 0 || !workers_.front().awake) {
    // Idle cores are counted only while the workers sleep, because spinning workers would look like
    // other load on the machine.
    if (const Clock::time_point now = Clock::now(); now >= nextCount_) {
      nextCount_ = now + kCountEvery;
      const auto idle = static_cast<size_t>(std::max(spareCores(), 0L));
      wanted_ = std::min(most, idle / budget.ranksOnMachine);
    }
  }
  try {
    while (workers_.size() < wanted_) {
      std::list<Worker> made(1);
      made.front().thread = std::thread([this, &self = made.front()] { work(self); });
      workers_.splice(workers_.end(), made);
    }
  } catch (const std::exception&) {
    mostWorkers_ = wanted_ = workers_.size();
  }
  auto worker = workers_.begin();
  for (size_t index = 0; index < wanted_; ++index, ++worker) {
    if (!worker->awake) {
      worker->awake = true;
      worker->awake.notify_one();
    }
  }
  return wanted_ + 1;
}

void ThreadPool::share(size_t parts) {
  unfinished_.store(parts, std::memory_order_relaxed);  // The next store publishes it.
  unclaimed_.store(parts, std::memory_order_release);   // Also publishes the task and inputs.
  while (runPart()) {
  }
  // Acquire: pairs with runPart(), for the parts' results.
  for (unsigned spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins) {
    pauseCore();
    if (spins % (4 * kSpinsPerLook) == 0) {
      std::this_thread::yield();  // The worker may have lost its core to this thread.
    }
  }
}

// Claims and runs one part, and returns false if none is left. The task is read only after a
// successful claim, so it is harmless if `left` was loaded during an earlier run().
bool ThreadPool::runPart() {
  size_t left = unclaimed_.load(std::memory_order_relaxed);  // The claim synchronises.
  // Acquire: pairs with share().
  while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire,
                                                       std::memory_order_relaxed)) {
  }
  if (left == 0) {
    return false;
  }
  invoke_(context_, left - 1);
  unfinished_.fetch_sub(1, std::memory_order_release);  // Publishes the part's result.
  return true;
}

void ThreadPool::work(Worker& self) {
  becomeBackgroundThread();
  while (!stopping_) {
    self.awake.wait(false);
    for (bool worked = true; worked;) {
      worked = false;
      for (const auto end = Clock::now() + kSpinFor; Clock::now() < end;) {
        for (unsigned spin = 0; spin < kSpinsPerLook; ++spin) {
          worked = runPart() || worked;
          pauseCore();
        }
      }
    }
    self.awake = false;
  }
}

}  // namespace allfold::detail
