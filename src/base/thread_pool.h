// Threads that share a large fold or copy with the caller, on cores that would otherwise be idle.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <thread>

namespace allfold::detail {

struct ThreadBudget {
  size_t most = 1;  // With the caller's.

  /// If not 0, the rank takes only its share of the cores that are idle, as one of so many.
  size_t ranksOnMachine = 0;
};

/// The caller takes parts too, so it never waits for a thread to wake up. One caller at a time.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Starts or wakes those that may run now, and returns their number, with the caller's.
  size_t wake(ThreadBudget budget) noexcept { return budget.most > 1 ? wakeWorkers(budget) : 1; }

  /// Calls `task` with each number below `parts`, and returns when all are done. It must not throw.
  template <typename Task>
  void run(size_t parts, const Task& task) {
    context_ = &task;
    invoke_ = [](const void* context, size_t part) { (*static_cast<const Task*>(context))(part); };
    share(parts);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Worker {
    std::atomic<bool> awake{false};
    std::thread thread;
  };

  size_t wakeWorkers(ThreadBudget budget) noexcept;
  void share(size_t parts);
  bool runPart();
  void work(Worker& self);

  std::list<Worker> workers_;
  size_t wanted_ = 0;
  size_t mostWorkers_ = SIZE_MAX;  // Lowered when the system refuses a thread.
  Clock::time_point nextCount_;    // Of the idle cores.

  std::atomic<size_t> unclaimed_{0};
  std::atomic<size_t> unfinished_{0};
  std::atomic<bool> stopping_{false};
  const void* context_ = nullptr;
  void (*invoke_)(const void*, size_t) = nullptr;
};

}  // namespace allfold::detail
