#include "base/backoff.h"

#include <sched.h>

#include <algorithm>

#include "base/text.h"

namespace allfold::detail {
namespace {

using namespace std::chrono_literals;

// Ranks that are in the same call answer well within this, so they never pay for a wake-up.
constexpr Nanoseconds kYieldFor = 2ms;

// Some sleeps cannot be ended by the peer. They add an eighth to the wait at most, and this.
constexpr Nanoseconds kLongestNap = 4ms;

}  // namespace

Nanoseconds Backoff::rest(int awaited) {
  const auto now = Clock::now();
  if (start_ == Clock::time_point{}) {
    start_ = now;
  }
  const Nanoseconds waited = now - start_;
  if (policy_.timeout > 0ms && waited > policy_.timeout) {
    const std::string whom = awaited == kOwnDevice       ? "the GPU"
                             : awaited == Error::kNoRank ? "the other ranks"
                                                         : concat("rank ", awaited);
    throw Error(ErrorCode::timeout,
                concat("timed out after ", policy_.timeout.count(), " ms waiting for ", whom),
                std::max(awaited, Error::kNoRank));
  }
  Nanoseconds nap = waited < kYieldFor ? 0ns : std::min(waited / 8, kLongestNap);
  policy_.throwIfAborted();
  if (nap > 0ns && policy_.checkHost) {
    policy_.checkHost();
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
    nap = std::min(nap, policy_.assist());
  }
  if (nap == 0ns) {
    sched_yield();
  }
  return nap;
}

}  // namespace allfold::detail
