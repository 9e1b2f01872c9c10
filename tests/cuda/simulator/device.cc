#include <utility>

#include "state.h"

namespace simulator {
namespace {

thread_local cudaError_t lastError = cudaSuccess;

}  // namespace

Controls& controls() {
  static Controls instance;
  return instance;
}

std::recursive_mutex& mutex() {
  static std::recursive_mutex instance;
  return instance;
}

cudaError_t call(const std::function<cudaError_t()>& body) {
  const std::scoped_lock lock(mutex());
  long& left = controls().callsUntilFailure;
  const bool fails = left == 0;
  left -= left >= 0 ? 1 : 0;
  const cudaError_t status = fails ? cudaErrorUnknown : body();
  if (status != cudaSuccess && status != cudaErrorNotReady) {
    lastError = status;
  }
  return status;
}

}  // namespace simulator

using simulator::call;

cudaError_t cudaGetLastError() {
  return std::exchange(simulator::lastError, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorUnknown ? "simulated failure" : "the simulator refuses the call";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return call([] { return cudaSuccess; });
}

cudaError_t cudaSetDevice(int device) {
  return call([=] { return device == 0 ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  properties->name = "simulated GPU";
  return cudaSuccess;
}
