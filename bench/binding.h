// Where and when a peer's threads may run.
#pragma once

#include <sched.h>

#include <array>
#include <cstring>

namespace bench {

/// While it lives, this thread may run on every CPU that its control group has. Threads that it
/// starts meanwhile stay so.
class Unbound {
 public:
  Unbound() {
    Mask all;
    std::memset(all.data(), 0xff, sizeof(all));
    sched_getaffinity(0, sizeof(own_), own_.data());
    sched_setaffinity(0, sizeof(all), all.data());
  }
  Unbound(const Unbound&) = delete;
  Unbound& operator=(const Unbound&) = delete;
  ~Unbound() { sched_setaffinity(0, sizeof(own_), own_.data()); }

 private:
  using Mask = std::array<cpu_set_t, 8>;  // Linux has up to 8,192 CPUs.

  Mask own_{};
};

/// Threads that this one starts while it lives do not preempt another when they wake.
class WithoutPreemption {
 public:
  WithoutPreemption()
      : changed_(sched_getscheduler(0) == SCHED_OTHER &&
                 sched_setscheduler(0, SCHED_BATCH, &kPriority) == 0) {}
  WithoutPreemption(const WithoutPreemption&) = delete;
  WithoutPreemption& operator=(const WithoutPreemption&) = delete;

  ~WithoutPreemption() {
    if (changed_) {
      sched_setscheduler(0, SCHED_OTHER, &kPriority);
    }
  }

 private:
  static constexpr sched_param kPriority{};

  bool changed_;
};

}  // namespace bench
