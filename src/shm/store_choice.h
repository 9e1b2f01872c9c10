// Which stores write to shared memory.
//
// An ordinary store must take its cache line back from the core that last read it. Between cores
// that share no cache, that is several times slower than overwriting the line unread. String stores
// do that at no cost, so they are used wherever the CPU has fast ones.
//
// Other CPUs have only streaming stores for it, which send the reader to main memory. Whether they
// gain depends on where the two threads run, which changes, so a rank keeps timing both kinds. The
// choice is its own: the reader sees no difference.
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
      : best_(hasFastStringStores ? Stores::string : Stores::ordinary) {}

  Stores best() const { return best_; }

  /// `copy` is told which stores to use, and returns how many bytes it has staged.
  template <typename Copy>
  void stage(Copy copy) {
    if (best_ == Stores::string || ++copies_ % kSampleEvery != 0) {
      copy(best_);
      return;
    }
    // The other kind is tried more often at first, when page faults spoil the times.
    const bool triesOther = copies_ % (copies_ < kTrialEvery ? 2 * kSampleEvery : kTrialEvery) == 0;
    const bool streams = (best_ == Stores::streaming) != triesOther;
    const auto start = std::chrono::steady_clock::now();
    const size_t bytes = copy(streams ? Stores::streaming : Stores::ordinary);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (bytes >= kLeastBytes) {
      Costs& costs = streams ? streaming_ : ordinary_;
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
  static constexpr double kSlowBytesPerSecond = 5e9;

  // The times leave out what streaming costs the reader. So it must win by far, against stores that
  // are slower than main memory.
  void choose() {
    const double limit = std::max(2 * std::ranges::min(streaming_), 1 / kSlowBytesPerSecond);
    best_ = std::ranges::min(ordinary_) > limit ? Stores::streaming : Stores::ordinary;
  }

  size_t copies_ = 0;
  Costs ordinary_{0, 0};
  Costs streaming_{1, 1};
  Stores best_;
};

}  // namespace allfold::detail
