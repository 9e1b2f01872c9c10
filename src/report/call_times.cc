#include "report/call_times.h"

#include <algorithm>
#include <bit>

namespace allfold::detail {

void CallTimes::add(uint64_t time) {
  const uint64_t callsPerBatch = std::bit_ceil(calls_ / kMostBatches + 1);
  if (calls_ % callsPerBatch == 0) {
    if (batches_.size() == kMostBatches) {
      for (size_t index = 0; index < kMostBatches / 2; ++index) {
        Batch joined = batches_[2 * index];
        joined.total = joined.least += batches_[2 * index + 1].total;
        batches_[index] = joined;
      }
      batches_.resize(kMostBatches / 2);
    }
    batches_.push_back({0, 0, 0, time, time});
  }
  batches_.back().total = batches_.back().least += time;
  ++calls_;
}

void CallTimes::setRank(int rank) {
  for (Batch& batch : batches_) {
    batch.lateRank = static_cast<uint64_t>(rank);
  }
}

void CallTimes::merge(const CallTimes& other) {
  ranks_ += other.ranks_;
  if (other.calls_ != calls_ || other.batches_.size() != batches_.size()) {
    batches_.clear();
  }
  for (size_t index = 0; index < batches_.size(); ++index) {
    const Batch& ours = batches_[index];
    const Batch& theirs = other.batches_[index];
    Batch merged = theirs.least < ours.least ? theirs : ours;
    merged.total = ours.total + theirs.total;
    merged.leastSample = std::min(ours.leastSample, theirs.leastSample);
    batches_[index] = merged;
  }
}

double CallTimes::waiting(std::map<uint64_t, uint64_t>& byLateRank) const {
  Batch sum{};
  for (const Batch& batch : batches_) {
    byLateRank[batch.lateRank] += batch.total - ranks_ * batch.least;
    sum.total += batch.total;
    sum.least += batch.least;
    sum.lateRankSample += batch.lateRankSample;
    sum.leastSample += batch.leastSample;
  }
  // The rank that was late most in a batch may still have waited in some of its calls. The samples
  // estimate what share of its time was the cost of the calls themselves.
  const double shareOfCost = sum.lateRankSample > 0 ? static_cast<double>(sum.leastSample) /
                                                          static_cast<double>(sum.lateRankSample)
                                                    : 1;
  return static_cast<double>(sum.total) - static_cast<double>(ranks_ * sum.least) * shareOfCost;
}

}  // namespace allfold::detail
