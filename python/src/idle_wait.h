// Within a host a call is all work for the CPU, so it overlaps with the caller's only on an idle
// core. On a busy one it would halve the caller's speed, and each rank's thread would lose its time
// slices waiting for the others'. So it starts once a core is idle, or the caller stops computing.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>

namespace allfold::pytorch {

class IdleWait {
 public:
  /// Of the thread that is making a call.
  struct Caller {
    clockid_t clock;
    std::chrono::steady_clock::time_point time;
    uint64_t requests;
  };

  Caller thisCaller() const;

  /// Within the call's turn. Calls that have queued up behind one that waited follow it at once.
  void wait(const Caller& caller);

  /// From any thread: somebody wants the result of the calls that have been made.
  void request() { requests_.fetch_add(1, std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> requests_ = 0;  // Relaxed: it guards no data.
  std::chrono::steady_clock::time_point lastStart_;
};

}  // namespace allfold::pytorch
