// The built-in reducers, for the instruction set in use.
#pragma once

#include <array>
#include <deque>

#include "base/settings.h"
#include "base/types.h"
#include "reduce/codec.h"
#include "reduce/copy.h"
#include "reduce/exact_kernels.h"
#include "reduce/reducer.h"

namespace allfold::detail {

/// The hand-vectorised parts of a float8 type's reducers.
struct Float8Kernels {
  using Convert = void (*)(void* out, const void* in, size_t count);
  using Pair = void (*)(const Reducer& float16, void* out, const void* a, const void* b,
                        size_t count);

  Convert widen;
  Convert narrow;
  Pair pair;  // Applies a float16 sum or average to two operands. May be null.
};

struct KernelTable {
  std::array<std::array<Reducer, kOpCount>, kDataTypeCount> reducers{};
  std::deque<Steps> steps;  // Owns the Steps that the reducers point to.
  Float8Kernels e4m3fn{};
  Float8Kernels e5m2{};
  ExactKernels exact{};
  std::array<Codec, 2> bfloat16Codecs{};  // For float32, and for float64.
  std::array<Codec, 2> int8Codecs{};
  std::array<LosslessCodec, 3> losslessCodecs{};  // For floats of 2, 4 and 8 bytes.
  CopyKernel copy = nullptr;
  RowsKernel copyRows = nullptr;
  Isa isa = Isa::portable;

  Reducer& at(DataType type, Op op) {
    return reducers[static_cast<size_t>(type)][static_cast<size_t>(op)];
  }
};

/// The best Highway target that the CPU has and `cap` allows.
Isa chooseTarget(Isa cap);

// Each of these fills its part of the table for table.isa, and may build on those before it.
void addCopyKernels(KernelTable& table);
void addFoldKernels(KernelTable& table);
void addFloat8Kernels(KernelTable& table);
void addExactKernels(KernelTable& table);
void addCodecs(KernelTable& table);
void addLosslessCodecs(KernelTable& table);
void addComposedReducers(KernelTable& table);

/// Builds the kernel table for this CPU. Throws if ALLFOLD_ISA is not valid. The table is never
/// freed.
const KernelTable* chooseKernels();

inline const KernelTable& kernels() {
  static const KernelTable* const table = chooseKernels();
  return *table;
}

[[noreturn]] void refusePair(DataType type, Op op);

/// Returns the built-in reducer. Throws if the type does not support the operation.
inline const Reducer& builtinReducer(DataType type, Op op) {
  const auto row = static_cast<size_t>(type);
  const auto column = static_cast<size_t>(op);
  if (row >= kDataTypeCount || column >= kOpCount ||
      kernels().reducers[row][column].elementSize == 0) {
    refusePair(type, op);
  }
  return kernels().reducers[row][column];
}

// Two-operand float16 arithmetic with AVX512-FP16, which Debian's Highway lacks. The results are
// bitwise identical to computing in float32, because rounding to 24 bits first never changes a sum
// or a product that is then rounded to 11.
void sumNativeFloat16(void* out, const void* a, const void* b, size_t count);
void productNativeFloat16(void* out, const void* a, const void* b, size_t count);

}  // namespace allfold::detail
