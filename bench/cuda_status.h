#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace bench {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("cannot use a GPU: ") + cudaGetErrorString(status));
  }
}

}  // namespace bench
