// Owners of CUDA's handles. A failure to free has no one to go to, and at exit it is expected.
#pragma once

#include <memory>

#include "status.h"

namespace allfold::detail {

template <auto kFree>
struct FreeWith {
  template <typename T>
  void operator()(T* handle) const {
    if (kFree(handle) != cudaSuccess) {
      cudaGetLastError();
    }
  }
};

using CudaStream = std::unique_ptr<CUstream_st, FreeWith<cudaStreamDestroy>>;
using CudaEvent = std::unique_ptr<CUevent_st, FreeWith<cudaEventDestroy>>;
using PinnedMemory = std::unique_ptr<void, FreeWith<cudaFreeHost>>;

/// It does not wait for the default stream, and goes ahead of the program's own kernels.
inline CudaStream makeStream() {
  int least = 0;
  int greatest = 0;
  checkCuda(cudaDeviceGetStreamPriorityRange(&least, &greatest), "read the stream priorities");
  cudaStream_t stream = nullptr;
  checkCuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
            "create a stream");
  return CudaStream(stream);
}

inline CudaEvent makeEvent() {
  cudaEvent_t event = nullptr;
  checkCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return CudaEvent(event);
}

inline bool hasHappened(const CudaEvent& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status != cudaErrorNotReady) {
    checkCuda(status, "finish its work");
  }
  return status == cudaSuccess;
}

/// While it lives, `gpu` is the thread's current one. An asynchronous call may run on a thread that
/// has none, or whose owner has since chosen another. It also lets the thread use CUDA while the
/// program captures a graph on some other stream.
class CurrentGpu {
 public:
  explicit CurrentGpu(int gpu) : gpu_(gpu) {
    checkCuda(cudaGetDevice(&before_), "find the current GPU");
    checkCuda(cudaSetDevice(gpu), "select a GPU");
    checkCuda(cudaThreadExchangeStreamCaptureMode(&mode_), "relax the capture mode");
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;

  // A new thread reports GPU 0, and going back to that would create a context on it.
  ~CurrentGpu() {
    if (cudaThreadExchangeStreamCaptureMode(&mode_) != cudaSuccess ||
        (before_ != gpu_ && isCallers && cudaSetDevice(before_) != cudaSuccess)) {
      cudaGetLastError();
    }
  }

  /// Set on the threads that make calls.
  static inline thread_local bool isCallers = false;

 private:
  int gpu_;
  int before_ = 0;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace allfold::detail
