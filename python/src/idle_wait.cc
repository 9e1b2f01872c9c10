#include "idle_wait.h"

#include <pthread.h>

#include <algorithm>
#include <thread>

#include "base/limits.h"

namespace allfold::pytorch {
namespace {

using std::chrono::microseconds;
using std::chrono::nanoseconds;

// Another rank may be waiting for the call, beside other work that keeps its core busy.
constexpr std::chrono::milliseconds kLongestIdleWait{100};
constexpr microseconds kFirstLook{50};
constexpr microseconds kLookEvery{1000};

/// Zero for a thread that has ended.
nanoseconds cpuTime(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

}  // namespace

IdleWait::Caller IdleWait::thisCaller() const {
  clockid_t clock{};
  pthread_getcpuclockid(pthread_self(), &clock);
  return {clock, std::chrono::steady_clock::now(), requests_.load(std::memory_order_relaxed)};
}

void IdleWait::wait(const Caller& caller) {
  using std::chrono::steady_clock;
  if (caller.time < lastStart_) {
    return;
  }
  // This thread is among those that the count of cores takes as busy.
  for (microseconds nap = kFirstLook;
       requests_.load(std::memory_order_relaxed) == caller.requests &&
       steady_clock::now() < caller.time + kLongestIdleWait && detail::spareCores() < 0;
       nap = std::min(2 * nap, kLookEvery)) {
    const nanoseconds before = cpuTime(caller.clock);
    std::this_thread::sleep_for(nap);
    if (cpuTime(caller.clock) <= before) {
      break;
    }
  }
  lastStart_ = steady_clock::now();
}

}  // namespace allfold::pytorch
