#include "base/backoff.h"

#include <sched.h>

#include <algorithm>

#include "base/cpu_mask.h"
#include "base/limits.h"
#include "base/text.h"

namespace allfold::detail {
namespace {

using namespace std::chrono_literals;

// Ranks that are in the same call answer well within this, so they never pay for a wake-up.
constexpr Nanoseconds kYieldFor = 2ms;

// The peer cannot end every kind of sleep. So a sleep lasts an eighth of the wait so far, and at
// most this long.
constexpr Nanoseconds kLongestNap = 4ms;

// Beside a busy thread, polling uses up the share of the core that the rank needs for its own work.
constexpr Nanoseconds kContendedPollFor = 200us;

// About what a sleep and a wake-up cost. A wait polls only this long if its time on the core is
// taken from others: under a quota, or on a worker thread while the program computes.
constexpr Nanoseconds kFrugalYieldFor = 20us;

// Under a quota, even a rank that has other traffic to keep moving sleeps this long.
constexpr Nanoseconds kThrottledNap = 100us;

// A yield that takes this long gave the core to work that keeps it for a whole time slice.
constexpr Nanoseconds kSlowYield = 500us;

// After a slow yield, the thread does without yields for this many times as long as that one took.
constexpr int kAbstainFactor = 128;
constexpr Nanoseconds kLongestAbstention = 1s;

constexpr Nanoseconds kMigrateEvery = 200us;

// Since the steady clock's epoch.
thread_local Nanoseconds nextYield = Nanoseconds::zero();
thread_local Nanoseconds nextMigration = Nanoseconds::zero();

constinit thread_local bool isWorker = false;

}  // namespace

// A peer on the same core needs the yield, and on an idle core it is free. But a busy thread, such
// as a data loader, takes milliseconds from a wait that would have ended in microseconds.
void yieldIfHarmless() {
  const auto before = std::chrono::steady_clock::now().time_since_epoch();
  if (before < nextYield) {
    pauseCore();
    return;
  }
  sched_yield();
  const auto after = std::chrono::steady_clock::now().time_since_epoch();
  if (after - before > kSlowYield) {
    nextYield = after + std::min((after - before) * kAbstainFactor, kLongestAbstention);
  }
}

void becomeWorkerThread() noexcept {
  isWorker = true;
}

bool isWorkerThread() noexcept {
  return isWorker;
}

void migrateToIdleCore() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  if (!isWorker || now < nextMigration) {
    return;
  }
  nextMigration = now + kMigrateEvery;
  // Two of the threads are on this core, so a core for each means that one is idle.
  if (spareCores() >= 0) {
    const CpuMask own = CpuMask::ofThisThread();
    CpuMask others = own;
    others.remove(sched_getcpu());
    if (others.bindThisThread()) {
      own.bindThisThread();
    }
  }
}

Error timeoutOf(std::chrono::milliseconds timeout, int awaited) {
  const std::string whom = awaited == Backoff::kOwnDevice ? "the GPU"
                           : awaited == Error::kNoRank    ? "the other ranks"
                                                          : concat("rank ", awaited);
  return {ErrorCode::timeout, concat("timed out after ", timeout.count(), " ms waiting for ", whom),
          std::max(awaited, Error::kNoRank)};
}

Nanoseconds Backoff::rest(int awaited, bool sharesCore) {
  const auto now = Clock::now();
  if (start_ == Clock::time_point{}) {
    start_ = now;
  }
  const Nanoseconds waited = now - start_;
  if (policy_.timeout > 0ms && waited > policy_.timeout) {
    throw timeoutOf(policy_.timeout, awaited);
  }
  const Nanoseconds awake = policy_.throttled || (isWorker && policy_.spansHosts) ? kFrugalYieldFor
                            : now.time_since_epoch() < nextYield ? kContendedPollFor
                                                                 : kYieldFor;
  Nanoseconds nap = waited < awake ? 0ns : std::min(waited / 8, kLongestNap);
  if (policy_.check) {
    // A rank may wait for its GPU after the call's last exchange, when its peers are free to leave.
    policy_.check(nap > 0ns && awaited != kOwnDevice);
  }
  if (nap > 0ns && policy_.interrupted && policy_.interrupted()) {
    throw Error(ErrorCode::aborted, "the call was interrupted");
  }
  if (policy_.suspend) {
    policy_.suspend(nap);
    // A caller that was busy elsewhere gets several polls before the peer is blamed.
    const Nanoseconds away = Clock::now() - now;
    start_ += policy_.timeout > 0ms ? std::max(away - Nanoseconds(policy_.timeout) / 16, 0ns) : 0ns;
    return 0ns;
  }
  if (policy_.assist != nullptr) {
    const Nanoseconds allowed = policy_.assist();
    nap = policy_.throttled ? std::min(nap, std::max(allowed, kThrottledNap))
                            : std::min(nap, allowed);
  }
  if (nap == 0ns) {
    if (policy_.oversubscribed || sharesCore || waited >= kYieldFor) {
      sched_yield();
    } else {
      yieldIfHarmless();
    }
  }
  return nap;
}

}  // namespace allfold::detail
