// Enough of CUDA's language for the kernels to compile as C++, and run for every thread of a grid.
#pragma once

#include <cuda_runtime_api.h>

#include <type_traits>

// CUDA chose these names.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __global__
#define __host__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)

struct alignas(16) [[gnu::may_alias]] uint4 {
  unsigned x, y, z, w;
};

struct dim3 {
  constexpr dim3(unsigned first = 1) noexcept : x(first) {}
  unsigned x;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

// The simulator runs one piece of work at a time.
extern dim3 gridDim;
extern dim3 blockIdx;
extern dim3 threadIdx;

namespace simulator {

cudaError_t launch(const cudaLaunchConfig_t& config, void (*thread)(const void* arguments),
                   const void* arguments, size_t bytes);

}  // namespace simulator

template <typename First, typename Second>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(First, Second),
                               const First& first, const Second& second) {
  static_assert(sizeof(First) + sizeof(Second) <= 4096, "the limit on a kernel's arguments");
  struct Arguments {
    void (*kernel)(First, Second);
    First first;
    Second second;
  } const arguments{kernel, first, second};
  static_assert(std::is_trivially_copyable_v<Arguments>);
  const auto thread = [](const void* copy) {
    const auto& given = *static_cast<const Arguments*>(copy);
    given.kernel(given.first, given.second);
  };
  return simulator::launch(*config, thread, &arguments, sizeof(arguments));
}
