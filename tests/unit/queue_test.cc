#include "progress/queue.h"

#include <gtest/gtest.h>

#include <future>
#include <numeric>
#include <random>
#include <thread>

namespace allfold::test {
namespace {

using detail::CallQueue;

class DeferredCalls : public testing::Test {
 protected:
  void TearDown() override {
    queue->drain();
    queue->close();
  }

  void post(std::function<void()> call, CallQueue::Start start = CallQueue::Start::deferred) {
    queue->post(std::move(call), [] {}, CallQueue::Completion::independent, start);
  }

  std::shared_ptr<CallQueue> queue = std::make_shared<CallQueue>(CallQueue::Worker::thread);
};

TEST_F(DeferredCalls, RunOnTheThreadThatAsks) {
  int here = 0;
  for (int call = 0; call < 100; ++call) {  // The worker takes one if this thread is held up.
    std::thread::id ranOn;
    post([&] { ranOn = std::this_thread::get_id(); });
    const bool ran = queue->runDeferred();
    queue->drain();
    EXPECT_EQ(ran, ranOn == std::this_thread::get_id());
    here += ran ? 1 : 0;
  }
  EXPECT_GT(here, 0);
}

TEST_F(DeferredCalls, RunEvenIfNobodyAsks) {
  for (const int pause : {0, 1, 40}) {  // While the worker polls, and once it sleeps.
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
    std::promise<void> ran;
    post([&] { ran.set_value(); });
    EXPECT_EQ(ran.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
    queue->drain();
  }
}

TEST_F(DeferredCalls, KeepTheirOrderAmongTheOthers) {
  std::mt19937 random(1);
  std::vector<int> order;
  std::vector<int> expected(3000);
  std::iota(expected.begin(), expected.end(), 0);
  for (const int index : expected) {
    const auto call = [&order, index] { order.push_back(index); };
    if (const auto kind = random() % 8; kind == 0) {
      const CallQueue::Turn turn(*queue);
      call();
    } else {
      post(call, kind == 1 ? CallQueue::Start::now : CallQueue::Start::deferred);
    }
    while (random() % 2 == 0 && queue->runDeferred()) {
    }
  }
  queue->drain();
  EXPECT_EQ(order, expected);
}

}  // namespace
}  // namespace allfold::test
