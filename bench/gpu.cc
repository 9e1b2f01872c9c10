#include "gpu.h"

#include <allfold/cuda.h>

#include "cuda_status.h"

namespace bench::gpu {

std::string select(int rank) {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  check(cudaSetDevice(rank % count));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, rank % count));
  return properties.name;
}

std::shared_ptr<std::byte> allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes + 1));
  return {static_cast<std::byte*>(memory), cudaFree};
}

std::shared_ptr<std::byte> allocatePinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes + 1, cudaHostAllocDefault));
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

void copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, nullptr));
  check(cudaStreamSynchronize(nullptr));
}

allfold::Collectives on(allfold::Communicator& comm) {
  return allfold::cuda::on(comm, nullptr);
}

}  // namespace bench::gpu
