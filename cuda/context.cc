#include "context.h"

#include <array>
#include <mutex>
#include <set>

#include "base/buffer_checks.h"
#include "driver.h"
#include "status.h"

namespace allfold::detail {
namespace {

CUcontext currentHandle() {
  CUcontext handle = nullptr;
  checkDriver(driver().getCurrentContext(&handle), "find the current context");
  return handle;
}

// Returns the GPU's primary context. Like CUDA's runtime, this keeps one reference for good, since
// the last release would destroy the context.
CUcontext primaryHandle(int gpu) {
  static std::mutex mutex;
  static auto& retained = *new std::set<int>;
  CUdevice device{};
  CUcontext handle = nullptr;
  checkDriver(driver().getDevice(&device, gpu), "find the GPU");
  checkDriver(driver().retainPrimaryContext(&handle, device), "create a context");
  const std::scoped_lock lock(mutex);
  if (!retained.insert(gpu).second) {
    driver().releasePrimaryContext(device);
  }
  return handle;
}

Context identify(CUcontext handle) {
  Context context{handle};
  checkDriver(driver().getContextId(handle, &context.id), "identify the context");
  const ContextScope scope(context);
  checkCuda(cudaGetDevice(&context.gpu), "find the current GPU");
  return context;
}

// A Context exists only once the driver has loaded, so driver() does not throw here.
CUresult push(const Context& context) {
  unsigned long long id = 0;
  if (const CUresult status = driver().getContextId(context.handle, &id); status != CUDA_SUCCESS) {
    return status;
  }
  return id == context.id ? driver().pushContext(context.handle) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void exchangeCaptureMode(cudaStreamCaptureMode& mode) {
  if (cudaThreadExchangeStreamCaptureMode(&mode) != cudaSuccess) {
    cudaGetLastError();  // The context has failed, which its next real call will report.
  }
}

}  // namespace

Context callersContext(cudaStream_t stream) {
  CUcontext handle = currentHandle();
  if (handle == nullptr && driver().getStreamContext(stream, &handle) != CUDA_SUCCESS) {
    handle = primaryHandle(0);
  }
  return identify(handle);
}

Context contextOn(int gpu) {
  if (CUcontext handle = currentHandle()) {
    if (const Context current = identify(handle); current.gpu == gpu) {
      return current;
    }
  }
  return identify(primaryHandle(gpu));
}

ContextScope::ContextScope(const Context& context) : ContextScope(context, std::nothrow) {
  checkDriver(status_, "enter the context");
}

// NOLINTBEGIN(bugprone-exception-escape): driver() does not throw here; see push().
ContextScope::ContextScope(const Context& context, std::nothrow_t /*tag*/) noexcept
    : status_(push(context)) {
  if (entered()) {
    exchangeCaptureMode(mode_);
  }
}

ContextScope::~ContextScope() {
  if (entered()) {
    exchangeCaptureMode(mode_);
    CUcontext popped = nullptr;
    driver().popContext(&popped);
  }
}
// NOLINTEND(bugprone-exception-escape)

// This asks the driver, because the runtime's query covers only the memory of primary contexts.
void checkOnDevice(const void* pointer, const char* role) {
  unsigned type = 0;
  unsigned managed = 0;
  CUdeviceptr reachable = 0;
  int gpu = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, attributes.size()> values{&type, &managed, &reachable, &gpu};
  checkDriver(driver().getPointerAttributes(attributes.size(), attributes.data(), values.data(),
                                            addressOf(pointer)),
              "inspect a pointer");
  if (type != CU_MEMORYTYPE_DEVICE && managed == 0) {
    refuse("the ", role, " is in host memory, and this call takes GPU memory");
  }
  if (reachable == 0) {
    refuse("the ", role, " is on GPU ", gpu, ", where the call's CUDA context cannot reach it");
  }
}

}  // namespace allfold::detail
