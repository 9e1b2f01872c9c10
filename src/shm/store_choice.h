// Which stores write to shared memory.
//
// A store must take its cache line back from the core that last read it, which is slow between
// cores that share no cache. Streaming stores avoid that, but send the reader to main memory. So
// which kind is faster depends on the CPU and on where the two threads run. Threads move, and so do
// the cores of a virtual machine, so a rank keeps timing both kinds. The choice is its own: the
// reader sees no difference.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "base/bytes.h"
#include "reduce/copy.h"
#include "reduce/stream.h"

namespace allfold::detail {

class StoreChoice {
 public:
  /// For less, the other kinds take too long to start or to finish.
  static constexpr size_t kLeastBytes = 2 * kKiB;

  explicit StoreChoice(bool hasFastStringStores)
      : cached_(hasFastStringStores ? Stores::string : Stores::ordinary), best_(cached_) {}

  Stores best() const { return best_; }

  /// `copy` is told which stores to use, and returns how many bytes it has staged.
  template <typename Copy>
  void stage(Copy copy) {
    if (++copies_ % kSampleEvery != 0) {
      copy(best_);
      return;
    }
    // The other kind is tried more often at first, when page faults spoil the times.
    const bool triesOther = copies_ % (copies_ < kTrialEvery ? 2 * kSampleEvery : kTrialEvery) == 0;
    const bool streams = (best_ == Stores::streaming) != triesOther;
    const auto start = std::chrono::steady_clock::now();
    const size_t bytes = copy(streams ? Stores::streaming : cached_);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (bytes >= kLeastBytes) {
      Costs& costs = streams ? streamingCosts_ : cachedCosts_;
      costs = {costs[1], time.count() / static_cast<double>(bytes)};
      choose();
    }
  }

  void copy(void* to, const void* from, size_t bytes) {
    if (bytes < kLeastBytes || to == from) {
      copyBytes(to, from, bytes);
      return;
    }
    stage([&](Stores stores) {
      copyWith(stores, to, from, bytes);
      return bytes;
    });
  }

 private:
  /// The seconds for a byte in the last two samples. The lower counts, as an interrupt spoils one.
  using Costs = std::array<double, 2>;

  static constexpr size_t kTrialEvery = 64;
  static constexpr size_t kSampleEvery = 4;
  static constexpr double kSlowBytesPerSecond = 10e9;

  // The times leave out what streaming costs the reader. So it must win clearly, against stores
  // that are slower than main memory. On Zen 3 the other kind writes 27 GB/s between cores that
  // share an L3, and 7 GB/s between others, while streaming writes 23 GB/s.
  void choose() {
    const double limit = std::max(1.5 * std::ranges::min(streamingCosts_), 1 / kSlowBytesPerSecond);
    best_ = std::ranges::min(cachedCosts_) > limit ? Stores::streaming : cached_;
  }

  size_t copies_ = 0;
  Costs cachedCosts_{0, 0};
  Costs streamingCosts_{1, 1};
  Stores cached_;  // The kind that leaves the data in the cache.
  Stores best_;
};

}  // namespace allfold::detail
