// Whether staging goes through the caches or around them.
//
// An ordinary store must take its line back from the core that last read it. Between cores that
// share no cache, that is several times slower than a non-temporal store; between those that do, it
// is faster. Threads move, and so do the cores of a virtual machine, so a rank keeps timing both.
// The choice is its own: the reader sees no difference.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "base/bytes.h"

namespace allfold::detail {

class StoreChoice {
 public:
  bool streams() const { return streams_; }

  /// `copy` is told whether to stream, and returns how many bytes it has staged.
  template <typename Copy>
  void stage(Copy copy) {
    ++segments_;
    // More often at first, when page faults spoil the times.
    const bool tries = segments_ % (segments_ < kTrialEvery ? kTrialEvery / 16 : kTrialEvery) == 1;
    if (!tries && segments_ % kSampleEvery != 0) {
      copy(streams_);
      return;
    }
    const bool streaming = streams_ != tries;
    const auto start = std::chrono::steady_clock::now();
    const size_t bytes = copy(streaming);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (bytes >= kLeastTimed) {
      auto& last = costs_[streaming ? 1 : 0];
      last = {last[1], time.count() / static_cast<double>(bytes)};
      // The better of two, since an interrupt spoils one. Streaming also sends the reader to main
      // memory, so it must win by far, against stores that are slower than main memory.
      const double ordinary = std::ranges::min(costs_[0]);
      streams_ = ordinary > 2 * std::ranges::min(costs_[1]) && ordinary > 1 / kSlowBytesPerSecond;
    }
  }

 private:
  static constexpr size_t kTrialEvery = 128;
  static constexpr size_t kSampleEvery = 4;
  static constexpr double kSlowBytesPerSecond = 5e9;
  static constexpr size_t kLeastTimed = 2 * kKiB;

  size_t segments_ = 0;
  std::array<std::array<double, 2>, 2> costs_{{{0, 0}, {1, 1}}};  // In seconds for a byte.
  bool streams_ = false;
};

}  // namespace allfold::detail
