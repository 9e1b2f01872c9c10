// The built-in reducers' kernels. They are instantiated in several files, by type, so that they
// compile in parallel.
#pragma once

#include <allfold/detail/cuda_kernels.h>

#include "reduce/definitions.h"

namespace allfold::detail {

template <typename T, Op kOp>
struct Builtin {
  using Steps = Definition<T, kOp>;
  using Element = T;
  using Accumulator = Steps::Accumulator;

  FastDivmod<uint64_t> ranks;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot call std::array's members.
  decltype(Steps::factorOf(0)) factors[kOp == Op::scaledSum ? StridedFold::kMaxSources : 1]{};

  explicit Builtin(const DeviceFold& fold) : ranks(fold.sourceCount) {
    for (size_t i = 0; kOp == Op::scaledSum && i < fold.sourceCount; ++i) {
      factors[i] = Steps::factorOf(fold.factors[i]);
    }
  }

  ALLFOLD_HOST_DEVICE Accumulator load(T element, [[maybe_unused]] int source) const {
    if constexpr (kOp == Op::scaledSum) {
      return Steps::scale(Steps::load(element), factors[source]);
    } else {
      return Steps::load(element);
    }
  }

  ALLFOLD_HOST_DEVICE Accumulator combine(Accumulator a, Accumulator b) const {
    return Steps::combine(a, b);
  }

  ALLFOLD_HOST_DEVICE T finish(Accumulator total) const {
    if constexpr (kOp == Op::avg) {
      return Steps::finish(Steps::divide(total, ranks));
    } else {
      return Steps::finish(total);
    }
  }

#ifdef __CUDA_ARCH__
  // Combines pairs of 16-bit floats natively, which rounds once. Going through float32 rounds
  // twice, but gives the same sum or product, since float32 has over twice the precision.
  __device__ uint32_t combineWords(uint32_t a, uint32_t b) const
    requires(scalar::SmallFloat<T> && sizeof(T) == 2 &&
             (kOp == Op::sum || (kOp == Op::product && std::same_as<T, float16>)))
  {
    uint32_t result;
    if constexpr (std::same_as<T, bfloat16>) {  // sm_80 has no bfloat16 add, so use a * 1 + b.
      asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(0x3f803f80), "r"(b));
    } else if constexpr (kOp == Op::sum) {
      asm("add.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    } else {
      asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    }
    return result;
  }
#endif
};

template <typename T, Op... kOps>
cudaError_t launchOneOf(Op op, const DeviceFold& fold) {
  cudaError_t status = cudaErrorInvalidValue;
  static_cast<void>(
      ((op == kOps && (status = launchFold(Builtin<T, kOps>(fold), fold), true)) || ...));
  return status;
}

/// Signed integers share the unsigned ones' kernels wherever the bits are the same.
template <std::unsigned_integral T>
cudaError_t launchInteger(bool isSigned, Op op, const DeviceFold& fold) {
  using enum Op;
  if (isSigned && (op == max || op == min || op == avg || op == maxAbs || op == norm1)) {
    return launchOneOf<std::make_signed_t<T>, max, min, avg, maxAbs, norm1>(op, fold);
  }
  return launchOneOf<T, sum, product, max, min, avg, scaledSum, bitAnd, bitOr, bitXor, logicalAnd,
                     logicalOr, logicalXor>(op == maxAbs  ? max
                                            : op == norm1 ? sum
                                                          : op,
                                            fold);
}

/// `T` is a real or a complex floating-point type.
template <typename T>
cudaError_t launchFloat(Op op, const DeviceFold& fold) {
  using enum Op;
  return launchOneOf<T, sum, product, max, min, avg, scaledSum, maxAbs, norm1, norm2>(op, fold);
}

}  // namespace allfold::detail
