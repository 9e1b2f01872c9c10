#pragma once

#include <cuda_runtime_api.h>

#include "base/text.h"

namespace allfold::detail {

inline void checkCuda(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // Or the program's own next check would report it again.
    const bool absent = status == cudaErrorInsufficientDriver || status == cudaErrorNoDevice ||
                        status == cudaErrorStubLibrary;
    throw Error(ErrorCode::system,
                concat(absent ? "there is no GPU with a driver for this CUDA, so " : "",
                       "CUDA cannot ", action, ": ", cudaGetErrorString(status)));
  }
}

/// Throws unless the current GPU can use the memory as its own.
inline void checkOnDevice(const void* pointer, const char* role) {
  cudaPointerAttributes attributes{};
  checkCuda(cudaPointerGetAttributes(&attributes, pointer), "inspect a pointer");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    refuse("the ", role, " is in host memory, and this call takes GPU memory");
  }
  if (attributes.devicePointer == nullptr) {
    refuse("the ", role, " is on GPU ", attributes.device, ", which the current GPU cannot reach");
  }
}

}  // namespace allfold::detail
