// The built-in reducers of each instruction set.
#pragma once

#include <array>

#include "base/settings.h"
#include "base/types.h"
#include "reduce/copy.h"
#include "reduce/reducer.h"

namespace allfold::detail {

using ReducerTable = std::array<std::array<Reducer, kOpCount>, kDataTypeCount>;

struct KernelTable {
  ReducerTable reducers;
  CopyKernel copy;
};

/// Fills `table` for the best Highway target that the CPU has and `cap` allows, and returns it.
Isa fillHighwayTable(Isa cap, KernelTable& table);

// Two-operand float16 arithmetic in AVX512-FP16, which Debian's Highway lacks. It has the bits of
// the route through float32, because rounding to 24 bits first never changes a sum or a product
// rounded to 11.
void sumNativeFloat16(void* out, const void* a, const void* b, size_t count);
void productNativeFloat16(void* out, const void* a, const void* b, size_t count);

}  // namespace allfold::detail
