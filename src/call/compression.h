// Which calls are compressed.
#pragma once

#include <allfold/options.h>
#include <allfold/types.h>

#include "base/bytes.h"
#include "call/pattern.h"

namespace allfold::detail {

/// Of a call's input. A smaller one spends more time waiting than sending.
inline constexpr size_t kLeastCompressedBytes = 64 * kKiB;

struct CallCompression {
  Compression format = Compression::none;

  /// For error feedback in an allreduce: host memory with a partial sum for each element. Wherever
  /// this rank compresses a value, it first adds that of the residual, and leaves there what was
  /// lost. Calls with the same count use the same places.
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
