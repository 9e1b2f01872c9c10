// Which calls are compressed.
#pragma once

#include <allfold/options.h>
#include <allfold/types.h>

#include "base/bytes.h"
#include "call/pattern.h"

namespace allfold::detail {

/// The smallest input that gets lossy compression. A smaller call spends more time on latency than
/// on sending.
inline constexpr size_t kLeastCompressedBytes = 64 * kKiB;

struct CallCompression {
  Compression format = Compression::none;

  /// For error feedback in an allreduce: host memory that holds one partial sum for each element.
  /// Before this rank compresses a value, it adds the element's residual, and afterwards it stores
  /// the compression error as the new residual. Calls with the same count use the same entries.
  std::byte* residual = nullptr;
};

inline bool canBeCompressed(Collective collective, const Reduction& reduction) {
  const Pattern& pattern = patternOf(collective);
  const std::optional<DataType> type = reduction.type();
  return pattern.folds && pattern.getters == Ranks::all &&
         (reduction.op() == Op::sum || reduction.op() == Op::avg) && type >= DataType::float16 &&
         type <= DataType::float8_e5m2;
}

}  // namespace allfold::detail
