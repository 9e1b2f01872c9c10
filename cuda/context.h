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

/// Returns the thread's current context, or else the stream's. For a default stream on a thread
/// with no context, it returns GPU 0's primary context, as CUDA's runtime would use.
Context callersContext(cudaStream_t stream);

/// The thread's current context if that is on `gpu`, and otherwise the GPU's primary one.
Context contextOn(int gpu);

/// Makes a context current on this thread for the scope's lifetime. It also relaxes the capture
/// mode, so that the thread may use CUDA while the program captures a graph on another stream.
/// Every runtime call that needs a context must be inside a scope, or it would create one on GPU 0.
class ContextScope {
 public:
  explicit ContextScope(const Context& context);

  /// For clean-up code: does not throw, so check entered(), which is false if the context has been
  /// destroyed.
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
