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
  size_t most = 1;  // The most threads to use, including the caller's.

  /// If not 0, the machine's idle cores are divided among this many ranks, and this rank uses only
  /// its share.
  size_t ranksOnMachine = 0;
};

/// Runs the parts of a task on worker threads. The calling thread runs parts too, so it never has
/// to wait for a worker to wake up. Only one thread may use the pool at a time.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Starts or wakes as many workers as `budget` allows now. Returns the number of threads,
  /// including the caller's.
  size_t wake(ThreadBudget budget) noexcept { return budget.most > 1 ? wakeWorkers(budget) : 1; }

  /// Calls `task` with each number below `parts`, and returns when all are done. `task` must not
  /// throw.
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
  Clock::time_point nextCount_;    // When to count the idle cores again.

  std::atomic<size_t> unclaimed_{0};
  std::atomic<size_t> unfinished_{0};
  std::atomic<bool> stopping_{false};
  const void* context_ = nullptr;
  void (*invoke_)(const void*, size_t) = nullptr;
};

}  // namespace allfold::detail
