#include "progress/workers.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/backoff.h"
#include "base/process_wide.h"
#include "base/signals.h"

namespace allfold::detail {
namespace {

// One idle thread stays for good. Others stay this long, because calls that ran at once are likely
// to do so again in the program's next step.
constexpr std::chrono::seconds kSpareThreadLife{1};

}  // namespace

/// Its threads share its ownership, because a task may drop the last reference to the Workers.
struct Workers::Threads {
  void work(std::function<void()> task) {
    while (task) {
      std::exchange(task, nullptr)();
      std::unique_lock lock(mutex);
      const auto isWanted = [&] { return closed || !tasks.empty(); };
      ++idle;
      if (idle > 1 && !changed.wait_for(lock, kSpareThreadLife, isWanted) && idle > 1) {
        --idle;
        return;
      }
      changed.wait(lock, isWanted);
      if (!tasks.empty()) {
        task = std::move(tasks.front());
        tasks.pop_front();
      }
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;  // A thread has been woken for each.
  size_t idle = 0;                          // Without those threads.
  bool closed = false;
};

Workers::Workers() : threads_{std::make_shared<Threads>(), std::make_shared<Threads>()} {}

Workers::~Workers() {
  for (const std::shared_ptr<Threads>& threads : threads_) {
    const std::scoped_lock lock(threads->mutex);
    threads->closed = true;
    threads->changed.notify_all();
  }
}

std::shared_ptr<Workers> Workers::ofThisProcess() {
  return processWide<Workers>();
}

void Workers::run(Signals signals, std::function<void()> task) {
  const std::shared_ptr<Threads>& threads = threads_[static_cast<size_t>(signals)];
  if (std::unique_lock lock(threads->mutex); threads->idle > 0) {
    threads->tasks.push_back(std::move(task));
    --threads->idle;
    lock.unlock();
    threads->changed.notify_one();
    return;
  }
  std::thread([threads, signals, first = std::move(task)]() mutable {
    if (signals == Signals::blocked) {
      becomeBackgroundThread();
    }
    pthread_setname_np(pthread_self(), "allfold-calls");
    becomeWorkerThread();
    threads->work(std::move(first));
  }).detach();
}

}  // namespace allfold::detail
