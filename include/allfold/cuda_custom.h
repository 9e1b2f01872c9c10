// User-defined reducers that run on both the host and the GPU. Compile with nvcc, and add
// --fmad=false to get bitwise identical results on both.
#pragma once

#include <allfold/cuda.h>
#include <allfold/custom.h>
#include <allfold/detail/cuda_kernels.h>

namespace allfold {
namespace detail {

struct Unchanged {
  template <typename T>
  ALLFOLD_HOST_DEVICE T operator()(T value) const {
    return value;
  }
};

template <typename T, typename Load, typename Combine, typename Finish>
struct CustomOnDevice {
  static_assert(std::is_trivially_copyable_v<Load> && std::is_trivially_copyable_v<Combine> &&
                    std::is_trivially_copyable_v<Finish>,
                "a GPU's reducer is a kernel argument, so it must be trivially copyable");
  using Element = T;
  using Accumulator = std::remove_cvref_t<std::invoke_result_t<const Load&, T>>;

  Load loadStep;
  Combine combineStep;
  Finish finishStep;
  size_t ranks = 0;

  ALLFOLD_HOST_DEVICE Accumulator load(T element, int /*source*/) const {
    return loadStep(element);
  }
  ALLFOLD_HOST_DEVICE Accumulator combine(Accumulator a, Accumulator b) const {
    return static_cast<Accumulator>(combineStep(a, b));
  }
  ALLFOLD_HOST_DEVICE T finish(Accumulator total) const {
    if constexpr (std::is_invocable_v<const Finish&, Accumulator, size_t>) {
      return static_cast<T>(finishStep(total, ranks));
    } else {
      return static_cast<T>(finishStep(total));
    }
  }

  int operator()(const DeviceFold& fold) const {
    CustomOnDevice reducer = *this;
    reducer.ranks = fold.sourceCount;
    return launchFold(reducer, fold);
  }
};

template <typename T, typename Combine>
Custom makeCustomOnDevice(Commutes commutes, const Combine& combine) {
  Custom custom = makeCustom<T>(commutes, combine);
  custom.launch = CustomOnDevice<T, Unchanged, Combine, Unchanged>{{}, combine, {}};
  return custom;
}

template <typename T, typename Combine>
void accumulateStateless(T* inOut, const T* in, size_t count, cudaStream_t stream) {
  static const Custom custom = makeCustomOnDevice<T>(Commutes::yes, Combine{});
  // After Gloo's headers, nvcc garbles std::array<const void*, 2> unless it is deduced.
  const void* const first = inOut;
  const void* const second = in;
  cuda::fold(inOut, std::array{first, second}, count, Reduction(custom), stream);
}

}  // namespace detail

namespace cuda {

/// As allfold::registerReducer, for scalar function objects that are `__host__ __device__` and
/// trivially copyable. The returned Reduction works on both host and GPU memory.
template <typename T, typename Combine>
Reduction registerReducer(std::string_view name, Commutes commutes, Combine combine) {
  detail::Custom custom = detail::makeCustomOnDevice<T>(commutes, combine);
  if constexpr (detail::Stateless<Combine>) {
    custom.bareOnDevice = reinterpret_cast<void (*)()>(&detail::accumulateStateless<T, Combine>);
  }
  return detail::addReducer(name, std::move(custom));
}

template <typename T, typename Load, typename Combine, typename Finish>
Reduction registerReducer(std::string_view name, Commutes commutes, Load load, Combine combine,
                          Finish finish) {
  detail::Custom custom = detail::makeCustom<T>(commutes, load, combine, finish);
  custom.launch = detail::CustomOnDevice<T, Load, Combine, Finish>{load, combine, finish};
  return detail::addReducer(name, std::move(custom));
}

}  // namespace cuda
}  // namespace allfold
