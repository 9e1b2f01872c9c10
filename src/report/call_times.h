// Finds out how long ranks waited for each other, from nothing but the times that their calls took.
//
// Ranks leave a collective at about the same moment, so the one that came last spends the least
// time in it. That least time is the cost of the call itself, and the others waited for the rest.
// This needs no common clock and no message during the call, and it holds for any library's calls.
//
// To bound the memory, consecutive calls are added up in batches. Within a batch, ranks may take
// turns at being late, which the sums hide. So the first call of each batch is kept as a sample.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace allfold::detail {

/// Of one sequence of calls that some ranks have made together. Times are in nanoseconds.
class CallTimes {
 public:
  /// Up to this many calls, each is a batch of its own, and nothing is estimated.
  static constexpr size_t kMostBatches = 2048;

  struct Batch {
    uint64_t total;           // Of all ranks.
    uint64_t least;           // Of the rank that spent the least time in the batch.
    uint64_t lateRank;        // Which rank that is.
    uint64_t lateRankSample;  // Its time in the first call.
    uint64_t leastSample;     // The least time of any rank in the first call.
  };

  CallTimes() = default;
  CallTimes(uint64_t calls, uint64_t ranks, std::vector<Batch> batches)
      : calls_(calls), ranks_(ranks), batches_(std::move(batches)) {}

  /// These two are for one rank's own times.
  void add(uint64_t time);
  void setRank(int rank);

  /// Takes in other ranks' times. If they have made another number of calls, nothing can be
  /// compared any more.
  void merge(const CallTimes& other);

  bool isCompared() const { return ranks_ > 1 && !batches_.empty(); }

  /// Returns the ranks' waiting time in all. It also adds to `byLateRank` what each rank has
  /// caused.
  double waiting(std::map<uint64_t, uint64_t>& byLateRank) const;

  uint64_t calls() const { return calls_; }
  uint64_t ranks() const { return ranks_; }
  std::span<const Batch> batches() const { return batches_; }

 private:
  uint64_t calls_ = 0;  // Of each rank.
  uint64_t ranks_ = 1;
  std::vector<Batch> batches_;
};

}  // namespace allfold::detail
