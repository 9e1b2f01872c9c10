// Which CUDA context a call works in. The runtime's cudaSetDevice() cannot choose it: that would
// displace a context that the program made itself, and cannot leave a thread with none.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <new>

namespace allfold::detail {

struct Context {
  CUcontext handle = nullptr;
  unsigned long long id = 0;  // Unlike the handle, it is never given to a later context.
  int gpu = 0;
};

/// The thread's current context, or else the stream's. For a default stream on a thread that has
/// none, it is GPU 0's primary one, as in CUDA's runtime.
Context callersContext(cudaStream_t stream);

/// The thread's current context if that is on `gpu`, and otherwise the GPU's primary one.
Context contextOn(int gpu);

/// While it lives, a context is the thread's current one, and the thread may use CUDA although the
/// program is capturing a graph on some other stream. Every call of the runtime that needs a
/// context is made inside one, or it would create GPU 0's.
class ContextScope {
 public:
  explicit ContextScope(const Context& context);

  /// For clean-up: ask entered(). It fails if the context has been destroyed.
  ContextScope(const Context& context, std::nothrow_t /*tag*/) noexcept;

  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  bool entered() const { return status_ == CUDA_SUCCESS; }

 private:
  CUresult status_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Throws unless the current context can use the memory as its own.
void checkOnDevice(const void* pointer, const char* role);

}  // namespace allfold::detail
