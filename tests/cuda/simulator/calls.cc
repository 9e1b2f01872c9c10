// What all calls have in common: the lock, failures on demand, and the last error.
#include <algorithm>
#include <mutex>
#include <utility>

#include "state.h"

namespace simulator {
namespace {

std::recursive_mutex mutex;
thread_local int depth = 0;
thread_local cudaError_t lastError = cudaSuccess;

}  // namespace

Controls& controls() {
  static Controls instance;
  return instance;
}

bool isInCall() {
  return depth > 0;
}

Lock::Lock() {
  mutex.lock();
  ++depth;
}

Lock::~Lock() {
  --depth;
  mutex.unlock();
}

bool isDueToFail() {
  long& left = controls().callsUntilFailure;
  return std::exchange(left, std::max(left - 1, -1L)) == 0;
}

cudaError_t remember(cudaError_t status) {
  if (status != cudaSuccess && status != cudaErrorNotReady) {
    lastError = status;
  }
  return status;
}

}  // namespace simulator

cudaError_t cudaGetLastError() {
  return std::exchange(simulator::lastError, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorUnknown ? "simulated failure" : "the simulator refuses the call";
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text =
      cudaGetErrorString(error == CUDA_ERROR_UNKNOWN ? cudaErrorUnknown : cudaErrorInvalidValue);
  return CUDA_SUCCESS;
}
