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
    change([&] { closed_ = true; });
    thread_.join();
  }

  std::shared_ptr<Job> submit(const Arguments& arguments,
                              std::shared_ptr<StreamMark> after) override {
    auto job = std::make_shared<Job>(arguments, std::move(after), nullptr);
    change([&] { jobs_.push_back(job); });
    return job;
  }

 private:
  template <typename Change>
  void change(Change apply) {
    {
      const std::scoped_lock lock(mutex_);
      apply();
    }
    arrived_.notify_one();
  }

  std::shared_ptr<Job> pop() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return closed_ || !jobs_.empty(); });
    if (jobs_.empty()) {
      return nullptr;
    }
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
  std::deque<std::shared_ptr<Job>> jobs_;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Runner> makeThreadRunner(Engine& engine) {
  return std::make_unique<ThreadRunner>(engine);
}

}  // namespace allfold::detail
