// Owners of CUDA's handles, to be used and destroyed inside a ContextScope. A failure to free one
// is ignored: there is no caller to report it to, and at exit it is expected.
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

/// Creates a stream of the highest priority, which does not synchronise with the default stream.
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

/// Interprets the result of cudaEventQuery() or cudaStreamQuery(), and throws if it is an error.
inline bool isComplete(cudaError_t status) {
  if (status != cudaErrorNotReady) {
    checkCuda(status, "finish its work");
  }
  return status == cudaSuccess;
}

}  // namespace allfold::detail
