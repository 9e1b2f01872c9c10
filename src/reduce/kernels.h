// The built-in reducers of each instruction set.
#pragma once

#include <array>

#include "base/settings.h"
#include "base/text.h"
#include "base/types.h"
#include "reduce/copy.h"
#include "reduce/reducer.h"

namespace allfold::detail {

using ReducerTable = std::array<std::array<Reducer, kOpCount>, kDataTypeCount>;

struct KernelTable {
  ReducerTable reducers;
  CopyKernel copy;
  Isa isa;
};

/// Fills `table` for the best Highway target that the CPU has and `cap` allows, and returns it.
Isa fillHighwayTable(Isa cap, KernelTable& table);

/// The kernels for this CPU, chosen at first use. Throws if ALLFOLD_ISA is bad.
KernelTable chooseKernels();

inline const KernelTable& kernels() {
  static const KernelTable table = chooseKernels();
  return table;
}

/// Throws for a type or an operation that is not valid.
inline const Reducer& builtinReducer(DataType type, Op op) {
  const auto row = static_cast<size_t>(type);
  const auto column = static_cast<size_t>(op);
  if (row >= kDataTypeCount || column >= kOpCount) {
    refuse("type ", row, " with operation ", column, " is not a DataType with an Op");
  }
  return kernels().reducers[row][column];
}

// Two-operand float16 arithmetic in AVX512-FP16, which Debian's Highway lacks. It has the bits of
// the route through float32, because rounding to 24 bits first never changes a sum or a product
// rounded to 11.
void sumNativeFloat16(void* out, const void* a, const void* b, size_t count);
void productNativeFloat16(void* out, const void* a, const void* b, size_t count);

}  // namespace allfold::detail
