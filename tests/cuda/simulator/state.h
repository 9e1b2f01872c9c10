// What the simulator's files share.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

// NOLINTNEXTLINE(readability-identifier-naming): CUDA chose the name.
struct CUctx_st {
  int gpu = 0;
  bool primary = false;
  unsigned long long id = 0;  // 0 while it does not exist.
  std::shared_ptr<CUstream_st> defaultStream{};
};

namespace simulator {

/// The simulator serves one call at a time.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();
};

bool isDueToFail();
cudaError_t remember(cudaError_t status);

/// Null if this thread has none.
CUcontext topContext();

/// As the runtime does, it gives a thread without a context the primary one of GPU 0.
CUctx_st& currentContext();

/// Runs the body of one call of the runtime that needs a context, unless it is due to fail.
template <typename Body>
cudaError_t call(Body body) {
  const Lock lock;
  const bool exists = currentContext().id != 0;
  return remember(isDueToFail() ? cudaErrorUnknown : exists ? body() : cudaErrorContextIsDestroyed);
}

/// The same for the driver, which gives no thread a context.
template <typename Body>
CUresult callDriver(Body body) {
  const Lock lock;
  return isDueToFail() ? CUDA_ERROR_UNKNOWN : body();
}

/// Why the current GPU cannot run kernels.
cudaError_t kernelError();

/// Whether a capture forbids this thread to wait or allocate.
bool isCapturing();

cudaMemoryType typeOf(const void* pointer);
void freeMemoryOf(const CUctx_st& context);

/// Device memory can be touched only in here.
void withDeviceMemory(const std::function<void()>& work);

/// Inside withDeviceMemory(): memory as kernels see it, which may not be as copies do.
void asKernel(const std::function<void()>& work);

}  // namespace simulator
