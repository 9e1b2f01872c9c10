#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/signals.h"
#include "comm/runner.h"

namespace allfold::detail {
namespace {

class ThreadRunner final : public Runner {
 public:
  explicit ThreadRunner(Engine& engine) : engine_(engine), thread_([this] { work(); }) {}

  ~ThreadRunner() override {
    push(nullptr);
    thread_.join();
  }

  std::shared_ptr<Job> submit(const Arguments& arguments,
                              std::shared_ptr<StreamMark> after) override {
    auto job = std::make_shared<Job>(arguments, std::move(after), nullptr);
    push(job);
    return job;
  }

 private:
  void push(std::shared_ptr<Job> job) {
    {
      const std::scoped_lock lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    arrived_.notify_one();
  }

  std::shared_ptr<Job> pop() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !jobs_.empty(); });
    std::shared_ptr<Job> job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  void work() {
    becomeBackgroundThread();
    while (const std::shared_ptr<Job> job = pop()) {
      job->run(engine_);
    }
  }

  Engine& engine_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::shared_ptr<Job>> jobs_;  // Null ends the thread.
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Runner> makeThreadRunner(Engine& engine) {
  return std::make_unique<ThreadRunner>(engine);
}

}  // namespace allfold::detail
