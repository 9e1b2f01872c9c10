// Stands in for the CUDA runtime, as far as allfold and its tests use it.
//
// The simulated GPU is as awkward as a real one may be. Host code that touches its memory crashes,
// and work in a stream runs only once something waits for it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

// CUDA chose these names.
// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)
enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorStubLibrary,
  cudaErrorNotReady,
  cudaErrorNotSupported,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorContextIsDestroyed,
  cudaErrorIncompatibleDriverContext,
  cudaErrorInvalidResourceHandle,
  cudaErrorInvalidDeviceFunction,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidPtx,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorJitCompilerNotFound,
  cudaErrorJitCompilationDisabled,
  cudaErrorUnknown,
};
enum cudaMemoryType {
  cudaMemoryTypeUnregistered,
  cudaMemoryTypeHost,
  cudaMemoryTypeDevice,
  cudaMemoryTypeManaged,
};
enum cudaMemcpyKind { cudaMemcpyDefault };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum : unsigned {
  cudaStreamNonBlocking,
  cudaEventDisableTiming,
  cudaHostAllocDefault,
  cudaIpcMemLazyEnablePeerAccess,
};

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  const void* devicePointer;
};
struct cudaIpcMemHandle_t {
  std::array<int64_t, 8> reserved;
};
struct cudaFuncAttributes {};
struct cudaDeviceProp {
  const char* name;
};
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = cudaGraph_t;
// NOLINTEND(readability-identifier-naming, performance-enum-size)

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel);

cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer);
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* memory);
cudaError_t cudaIpcOpenMemHandle(void** memory, cudaIpcMemHandle_t handle, unsigned flags);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);

namespace simulator {

// The first two GPUs run kernels.
inline constexpr int kOldGpu = 2;
inline constexpr int kGpuNewerThanDriver = 3;
inline constexpr int kGpus = 4;

/// What opening another process's memory gives.
enum class Ipc : uint8_t {
  works,
  refused,
  unmapped,
  otherMemory,
  firstMiBOnly,
  otherMemoryInKernels,
};

/// For tests to set and read, while no call is running.
struct Controls {
  bool eager = false;    // Work runs as soon as it is queued: the other extreme.
  bool stalled = false;  // Polling finishes no work, as behind a kernel that hangs.
  Ipc ipc = Ipc::works;
  long callsUntilFailure = -1;    // Counts down. The call that finds 0 fails.
  size_t blocksAtMost = 1 << 20;  // Fewer make the kernels' loops go round.
  std::function<void()> beforeCopy{};

  size_t handlesOpened = 0;
  size_t allocations = 0;
  size_t bytesAllocated = 0;
  size_t bytesCopiedToHost = 0;
  size_t blockingCalls = 0;          // Those that would not return while the GPU is stalled.
  std::array<size_t, kGpus> uses{};  // Calls that needed a context on each GPU.
};
Controls& controls();

/// Whether this thread is in the simulator, whose own allocations are no part of a test.
bool isInCall();

}  // namespace simulator
