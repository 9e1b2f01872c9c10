#include "overlap.h"

#include <condition_variable>
#include <ctime>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace bench {
namespace {

std::chrono::nanoseconds timeOf(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// It goes by CPU time, so whatever another thread takes of the core makes it last longer.
void compute(std::chrono::microseconds work) {
  for (const auto end = timeOf(CLOCK_THREAD_CPUTIME_ID) + work;
       timeOf(CLOCK_THREAD_CPUTIME_ID) < end;) {
    volatile double value = 1;
    for (int step = 0; step < 10'000; ++step) {
      value = value * 0.999 + 1;
    }
  }
}

class Worker {
 public:
  std::shared_future<void> post(const Call& call) {
    const std::scoped_lock lock(mutex_);
    changed_.notify_one();
    return tasks_.emplace_back(call).get_future();
  }

 private:
  void work(const std::stop_token& stop) {
    for (std::unique_lock lock(mutex_);
         changed_.wait(lock, stop, [&] { return !tasks_.empty(); });) {
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::packaged_task<void()>> tasks_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace

Start onWorkerThread(Call call) {
  return [call = std::move(call), worker = std::make_shared<Worker>()]() -> Call {
    return [done = worker->post(call)] { done.get(); };
  };
}

Call overlapped(Start start, int buckets, std::chrono::microseconds work) {
  return [start = std::move(start), buckets, work] {
    std::vector<Call> waits(static_cast<size_t>(buckets));
    for (Call& wait : waits) {
      compute(work);
      wait = start();
    }
    for (const Call& wait : waits) {
      wait();
    }
  };
}

std::chrono::nanoseconds backgroundCpuTime() {
  return timeOf(CLOCK_PROCESS_CPUTIME_ID) - timeOf(CLOCK_THREAD_CPUTIME_ID);
}

}  // namespace bench
