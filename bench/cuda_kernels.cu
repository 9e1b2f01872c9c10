// allfold-cuda-bench: the GPU's sums beside a copy, CUB's transform, and folding pair by pair.
#include <allfold/cuda.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <iostream>
#include <vector>

// Older toolkits have their transform only in Thrust.
#if __has_include(<cub/device/device_transform.cuh>)
#define HAS_CUB_TRANSFORM
#include <cub/device/device_transform.cuh>
#else
#include <thrust/execution_policy.h>
#include <thrust/functional.h>
#include <thrust/transform.h>
#endif

#include "cuda_status.h"
#include "gpu.h"
#include "workload.h"

namespace bench {
namespace {

constexpr int kSources = 8;
constexpr int kTurns = 15;
constexpr int kCallsPerTurn = 5;

/// The median milliseconds of each, timed by events and in alternation.
std::vector<double> timeInTurns(const std::vector<std::function<void()>>& contenders) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  std::vector<std::vector<float>> times(contenders.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      contenders[i]();  // Untimed, so that the GPU is busy while the host queues the rest.
      check(cudaEventRecord(start));
      for (int call = 0; call < kCallsPerTurn; ++call) {
        contenders[i]();
      }
      check(cudaEventRecord(stop));
      check(cudaEventSynchronize(stop));
      check(cudaEventElapsedTime(&times[i].emplace_back(), start, stop));
    }
  }
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  std::vector<double> medians;
  for (std::vector<float>& turns : times) {
    std::ranges::sort(turns);
    medians.push_back(turns[kTurns / 2] / kCallsPerTurn);
  }
  return medians;
}

template <typename T>
void addWithCub(T* out, const T* a, const T* b, size_t count) {
#ifdef HAS_CUB_TRANSFORM
  check(cub::DeviceTransform::Transform(::cuda::std::tuple(a, b), out, count,
                                        ::cuda::std::plus<T>()));
#else
  thrust::transform(thrust::cuda::par_nosync, a, a + count, b, out, thrust::plus<T>());
#endif
}

/// Prints one row, and returns whether its results were right. `Native` is CUDA's name for T.
template <typename T, typename Native>
bool race(size_t bytes) {
  const Workload workload{{allfold::dataTypeOf<T>, allfold::Op::sum}, bytes / sizeof(T)};
  std::vector<std::byte> host(bytes);
  std::vector<std::shared_ptr<std::byte>> buffers;
  std::vector<const void*> in;
  for (int i = 0; i < kSources; ++i) {
    workload.fill(host.data(), i);
    gpu::copy(buffers.emplace_back(gpu::allocate(bytes)).get(), host.data(), bytes);
    in.push_back(buffers.back().get());
  }
  std::byte* out = buffers.emplace_back(gpu::allocate(bytes)).get();

  const auto fold = [&](std::span<const void* const> sources) {
    allfold::cuda::fold(out, sources, workload.count, workload.reduction, nullptr);
  };
  const auto two = [&] { fold({in.data(), 2}); };
  const auto eight = [&] { fold(in); };
  const auto copy = [&] { check(cudaMemcpyAsync(out, in[0], bytes, cudaMemcpyDeviceToDevice)); };
  const auto cub = [&] {
    addWithCub(reinterpret_cast<Native*>(out), static_cast<const Native*>(in[0]),
               static_cast<const Native*>(in[1]), workload.count);
  };
  const auto pairByPair = [&] {
    two();
    for (int i = 2; i < kSources; ++i) {
      fold(std::array<const void*, 2>{out, in[i]});
    }
  };
  const auto countWrong = [&](const auto& contender, int sources) {
    copy();
    contender();
    gpu::copy(host.data(), out, bytes);
    return workload.countWrong(host.data(), sources, bench::Promise::oneOrder);
  };

  const std::vector<double> ms = timeInTurns({two, copy, cub, eight, pairByPair});
  const size_t wrong = countWrong(two, 2) + countWrong(cub, 2) + countWrong(eight, kSources);
  const double moved = 3 * static_cast<double>(bytes) / ms[0] / 1e6;
  const double copied = 2 * static_cast<double>(bytes) / ms[1] / 1e6;
  std::printf("%6zu MiB%10s%10.0f%10.0f%9.0f%%%9.2fx%17.2fx%8zu\n", bytes >> 20,
              std::string(workload.typeName()).c_str(), moved, copied, 100 * moved / copied,
              ms[2] / ms[0], ms[4] / ms[3], wrong);
  return wrong == 0;
}

}  // namespace
}  // namespace bench

int main() try {
  std::printf(
      "# %s; GB/s count the bytes read and written\n"
      "#     size      type  sum GB/s copy GB/s   of copy  over CUB    8 over 7 pairs  #wrong\n",
      bench::gpu::select(0).c_str());
  bool right = true;
  for (const size_t mebibytes : {1, 16, 64, 256}) {
    right &= bench::race<float, float>(mebibytes << 20);
    right &= bench::race<allfold::float16, __half>(mebibytes << 20);
    right &= bench::race<allfold::bfloat16, __nv_bfloat16>(mebibytes << 20);
  }
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "allfold-cuda-bench: " << error.what() << '\n';
  return 2;
}
