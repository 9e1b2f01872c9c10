#include "call/counts.h"

#include <algorithm>

#include "base/text.h"

namespace allfold::detail {

void VariableCounts::assign(const Counts& counts, const Pattern& pattern, int size) {
  blocks_.clear();
  notices_.clear();
  largestBlock_ = 0;
  starts_ = {counts.inStarts, counts.outStarts};
  for (const bool output : {false, true}) {
    const bool listed = output ? pattern.gathers() : pattern.scatters();
    const std::span<const size_t> list = output ? counts.out : counts.in;
    if (listed && std::cmp_not_equal(list.size(), size)) {
      refuse("there are ", list.size(), " counts for ", size, " ranks");
    }
    size_t& total = totals_[output ? 1 : 0] = 0;
    for (size_t rank = 0; std::cmp_less(rank, size); ++rank) {
      const Slice added = blocks_.emplace_back(Slice{total, listed ? list[rank] : 0});
      largestBlock_ = std::max(largestBlock_, added.count);
      if (__builtin_add_overflow(total, added.count, &total)) {
        refuse("the sum of the counts overflows the address space");
      }
    }
  }
  largestInput_ = pattern.scatters() ? total(false) : largestBlock_;
  for (size_t i = 0; pattern.extra == Extra::pairCounts && i < blocks_.size(); ++i) {
    notices_.push_back({blocks_[i], largestBlock_, largestInput_});
  }
}

void VariableCounts::acceptNotices(int rank) {
  for (size_t giver = 0; giver < size(); ++giver) {
    const Notice& notice = notices_[size() + giver];
    if (const size_t expected = blocks_[size() + giver].count; notice.block.count != expected) {
      throw Error(ErrorCode::mismatch,
                  concat("ranks disagree on the count: rank ", giver, " sends ", notice.block.count,
                         " to rank ", rank, ", which expects ", expected));
    }
    largestBlock_ = std::max(largestBlock_, notice.largestBlock);
    largestInput_ = std::max(largestInput_, notice.total);
  }
}

}  // namespace allfold::detail
