// Which stores write to shared memory.
//
// An ordinary store must take its line back from the core that last read it. Between cores that
// share no cache, that is several times slower than the other kinds; between those that do, it is
// as fast or faster. Threads move, and so do the cores of a virtual machine, so a rank keeps timing
// all three. The choice is its own: the reader sees no difference.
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

  Stores best() const { return best_; }

  /// `copy` is told which stores to use, and returns how many bytes it has staged.
  template <typename Copy>
  void stage(Copy copy) {
    ++copies_;
    // More often at first, when page faults spoil the times.
    const bool tries = copies_ % (copies_ < kTrialEvery ? kTrialEvery / 16 : kTrialEvery) == 1;
    if (!tries && copies_ % kSampleEvery != 0) {
      copy(best_);
      return;
    }
    const size_t kind = (static_cast<size_t>(best_) + (tries ? 1 + trials_++ % 2 : 0)) % kKinds;
    const auto start = std::chrono::steady_clock::now();
    const size_t bytes = copy(static_cast<Stores>(kind));
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (bytes >= kLeastBytes) {
      costs_[kind] = {costs_[kind][1], time.count() / static_cast<double>(bytes)};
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
  static constexpr size_t kKinds = 3;
  static constexpr size_t kTrialEvery = 64;
  static constexpr size_t kSampleEvery = 4;
  static constexpr double kSlowBytesPerSecond = 5e9;

  /// The better of two, since an interrupt spoils one.
  double costOf(Stores stores) const {
    return std::ranges::min(costs_[static_cast<size_t>(stores)]);
  }

  // Streaming also sends the reader to main memory, so it must win by far, against stores that are
  // slower than main memory.
  void choose() {
    best_ = costOf(Stores::string) < costOf(Stores::ordinary) ? Stores::string : Stores::ordinary;
    if (costOf(best_) > 2 * costOf(Stores::streaming) && costOf(best_) > 1 / kSlowBytesPerSecond) {
      best_ = Stores::streaming;
    }
  }

  size_t copies_ = 0;
  size_t trials_ = 0;
  std::array<std::array<double, 2>, kKinds> costs_{{{0, 0}, {1, 1}, {1, 1}}};  // Seconds a byte.
  Stores best_ = Stores::ordinary;
};

}  // namespace allfold::detail
