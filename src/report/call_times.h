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

/// The times, in nanoseconds, of one sequence of calls that some ranks have made together.
class CallTimes {
 public:
  /// Up to this many calls, each is a batch of its own, and nothing is estimated.
  static constexpr size_t kMostBatches = 2048;

  struct Batch {
    uint64_t total;           // The time in the batch, summed over all ranks.
    uint64_t least;           // The least time that any rank spent in the batch.
    uint64_t lateRank;        // The rank that spent `least`.
    uint64_t lateRankSample;  // That rank's time in the batch's first call.
    uint64_t leastSample;     // The least time of any rank in the first call.
  };

  CallTimes() = default;
  CallTimes(uint64_t calls, uint64_t ranks, std::vector<Batch> batches)
      : calls_(calls), ranks_(ranks), batches_(std::move(batches)) {}

  /// add() and setRank() apply to one rank's own times, before any merge().
  void add(uint64_t time);
  void setRank(int rank);

  /// Merges in other ranks' times. If those ranks made a different number of calls, the batches are
  /// dropped, and isCompared() becomes false.
  void merge(const CallTimes& other);

  bool isCompared() const { return ranks_ > 1 && !batches_.empty(); }

  /// Returns the time that all ranks together spent waiting. It also adds to `byLateRank` the
  /// waiting that each rank has caused.
  double waiting(std::map<uint64_t, uint64_t>& byLateRank) const;

  uint64_t calls() const { return calls_; }
  uint64_t ranks() const { return ranks_; }
  std::span<const Batch> batches() const { return batches_; }

 private:
  uint64_t calls_ = 0;  // The number of calls that each rank made.
  uint64_t ranks_ = 1;
  std::vector<Batch> batches_;
};

}  // namespace allfold::detail
