// The CUDA runtime's errors, as allfold's.
#pragma once

#include <cuda_runtime_api.h>

#include "base/text.h"

namespace allfold::detail {

inline const char* causeOf(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorNoDevice:
    case cudaErrorStubLibrary:
      return "there is no GPU with a driver for this CUDA, so ";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorInvalidPtx:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return "this build has no code for the GPU and its driver, so ";
    default:
      return "";
  }
}

inline void checkCuda(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // Clear the error, or the program's own next check would report it.
    throw Error(ErrorCode::system,
                concat(causeOf(status), "CUDA cannot ", action, ": ", cudaGetErrorString(status)));
  }
}

}  // namespace allfold::detail
