// Reducers for the algorithms of a Gloo that was built with CUDA. Header-only: link allfold::cuda
// and that Gloo.
#pragma once

#include <allfold/cuda.h>
#include <allfold/gloo.h>

#include <gloo/cuda.h>

namespace allfold::cuda {

/// As allfold::glooFunction, with a device function beside the host's.
template <Element T, Op kOp>
const ::gloo::CudaReductionFunction<T>* glooFunction() {
  detail::requirePairwise({dataTypeOf<T>, kOp}, true);
  static const ::gloo::CudaReductionFunction<T> function(::gloo::CUSTOM, accumulate<T, kOp>,
                                                         detail::accumulateOnHost<T, kOp>);
  return &function;
}

/// As glooFunction<T, kOp>(), for a stateless reducer from cuda::registerReducer.
template <typename T>
const ::gloo::CudaReductionFunction<T>* glooFunction(const Reduction& reduction) {
  const detail::Custom& custom = detail::requireBare<T>(reduction);
  if (custom.bareOnDevice == nullptr) {
    throw Error(ErrorCode::invalidArgument,
                "the reducer '" + custom.name + "' was not registered with cuda::registerReducer");
  }
  return detail::keep<::gloo::CudaReductionFunction<T>>(
      custom, reinterpret_cast<void (*)(T*, const T*, size_t, cudaStream_t)>(custom.bareOnDevice),
      reinterpret_cast<void (*)(T*, const T*, size_t)>(custom.bare));
}

}  // namespace allfold::cuda
