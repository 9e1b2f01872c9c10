// How a rank waits for another: spin, then yield if that does no harm, then sleep, then give up.
#pragma once

#include <allfold/config.h>
#include <allfold/error.h>

#include <atomic>
#include <chrono>
#include <functional>

namespace allfold::detail {

using Nanoseconds = std::chrono::nanoseconds;

struct WaitPolicy {
  std::chrono::milliseconds timeout{0};  // Zero waits for ever.

  /// More ranks than cores: the awaited rank may need this core, so spinning only delays it.
  bool oversubscribed = true;

  /// More ranks than their container's quota has cores: even a yield burns what the others need.
  bool throttled = false;

  /// Whether waits are for a network, and so are long beside a sleep and a wake-up.
  bool spansHosts = false;

  /// If set, takes the place of yielding and sleeping. It is told how long the sleep would be.
  std::function<void(Nanoseconds)> suspend{};

  /// If set, takes the place of a whole wait for a counter in shared memory. For a simulation.
  std::function<void(const std::atomic<uint64_t>& counter, uint64_t value)> awaitCounter{};

  /// For how long in all the program has left suspended waits alone, to do work of its own.
  Nanoseconds unattended{};

  /// Other work that a wait must keep going, since the awaited rank may itself be waiting for it.
  /// Unless `suspend` is set, it runs before each rest, and returns how long it can be left alone.
  Nanoseconds (*assist)() = nullptr;

  /// Asked before each sleep; true ends the wait.
  std::function<bool()> interrupted{};

  /// Runs before each rest, and throws if the call cannot end. It is told whether a sleep is due.
  std::function<void(bool sleeps)> check{};
};

inline void pauseCore() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Between polls: yields the core, unless other work has lately kept it for long when it did.
ALLFOLD_API void yieldIfHarmless();

/// Marks this thread as one of the library's that run asynchronous calls. Such a thread may be
/// moved between its cores, and sleeps while it waits for a link.
void becomeWorkerThread() noexcept;
ALLFOLD_API bool isWorkerThread() noexcept;

/// For a thread that shares its core with the rank that it waits for. The kernel wakes threads that
/// work together on one core, and takes many milliseconds to spread them again.
void migrateToIdleCore();

ALLFOLD_API Error timeoutOf(std::chrono::milliseconds timeout, int awaited);

/// One wait. Between polls, call spin(); once that returns false, call rest().
class ALLFOLD_API Backoff {
 public:
  /// Spinning holds up a peer that has landed on this core, so polls that cost more get fewer.
  static constexpr int kSpinsOnMemory = 256;
  static constexpr int kSpinsOnTransport = 8;

  /// For rest(), in the place of a rank.
  static constexpr int kOwnDevice = -2;

  Backoff(const WaitPolicy& policy, int spins)
      : policy_(policy), spinsLeft_(policy.oversubscribed ? 0 : spins) {}

  bool spin() {
    if (spinsLeft_ == 0) {
      return false;
    }
    --spinsLeft_;
    pauseCore();
    return true;
  }

  /// Returns how long the caller should sleep, or zero after a yield or a pause. It throws if the
  /// wait is aborted, and at the timeout, naming `awaited`. `sharesCore` says that the awaited rank
  /// last ran on the caller's core.
  Nanoseconds rest(int awaited, bool sharesCore = false);

 private:
  using Clock = std::chrono::steady_clock;

  const WaitPolicy& policy_;
  int spinsLeft_;
  Clock::time_point start_{};  // Set by the first rest(): most waits end before it.
};

}  // namespace allfold::detail
