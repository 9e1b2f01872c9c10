// The GPUs, their contexts, and each thread's stack of contexts.
#include <algorithm>
#include <deque>
#include <vector>

#include "state.h"

namespace simulator {
namespace {

thread_local std::vector<CUcontext> stack;

// The primary ones come first.
std::deque<CUctx_st>& contexts() {
  static auto& all = *new std::deque<CUctx_st>{{0, true}, {1, true}, {2, true}, {3, true}};
  return all;
}

CUcontext activate(CUctx_st& context) {
  static unsigned long long lastId = 0;
  if (context.id == 0) {
    context.id = ++lastId;
  }
  ++controls().uses[context.gpu];
  return &context;
}

bool exists(int gpu) {
  return gpu >= 0 && gpu < kGpus;
}

}  // namespace

CUcontext topContext() {
  return stack.empty() ? nullptr : stack.back();
}

CUctx_st& currentContext() {
  if (stack.empty()) {
    stack.push_back(activate(contexts()[0]));
  }
  ++controls().uses[stack.back()->gpu];
  return *stack.back();
}

cudaError_t kernelError() {
  const int gpu = currentContext().gpu;
  return gpu == kOldGpu               ? cudaErrorNoKernelImageForDevice
         : gpu == kGpuNewerThanDriver ? cudaErrorUnsupportedPtxVersion
                                      : cudaSuccess;
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const Lock lock;
  *device = stack.empty() ? 0 : stack.back()->gpu;
  return remember(isDueToFail() ? cudaErrorUnknown : cudaSuccess);
}

// It replaces the current context, even one that is on the same GPU.
cudaError_t cudaSetDevice(int device) {
  const Lock lock;
  if (isDueToFail() || !exists(device)) {
    return remember(exists(device) ? cudaErrorUnknown : cudaErrorInvalidValue);
  }
  stack.resize(std::max<size_t>(stack.size(), 1));
  stack.back() = activate(contexts()[device]);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  properties->name = "simulated GPU";
  return cudaSuccess;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return callDriver([=] { return exists(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return callDriver([=] {
    *context = activate(contexts()[device]);
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  return CUDA_SUCCESS;
}

// A new context takes the address of one that was destroyed.
CUresult cuCtxCreate(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  const Lock lock;
  const auto spare = std::ranges::find_if(
      contexts(), [](const CUctx_st& other) { return !other.primary && other.id == 0; });
  CUctx_st& made = spare != contexts().end() ? *spare : contexts().emplace_back();
  made = {device};
  *context = stack.emplace_back(activate(made));
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) {
  const Lock lock;
  freeMemoryOf(*context);
  context->id = 0;
  if (!stack.empty() && stack.back() == context) {
    stack.pop_back();
  }
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = topContext();
  return callDriver([] { return CUDA_SUCCESS; });
}

// Destructors make these two calls and can report nothing, so they are never due to fail.
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  const Lock lock;
  *id = context->id;
  return *id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const Lock lock;
  stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (stack.empty()) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  *context = stack.back();
  stack.pop_back();
  return CUDA_SUCCESS;
}
