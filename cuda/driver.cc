#include "driver.h"

#include <dlfcn.h>

#include "status.h"

namespace allfold::detail {
namespace {

struct Loaded {
  cudaError_t status = cudaSuccess;
  CudaDriver driver{};
};

Loaded load() noexcept {
  Loaded loaded;
  int gpus = 0;
  loaded.status = cudaGetDeviceCount(&gpus);
  if (loaded.status != cudaSuccess) {
    cudaGetLastError();
    return loaded;
  }
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(library != nullptr ? dlsym(library, name) : nullptr);
    if (function == nullptr) {
      dlerror();  // The program's own next dlerror() must not report this search.
      loaded.status = cudaErrorInsufficientDriver;
    }
  };
  // The suffixes are those that cuda.h's macros add.
  CudaDriver& calls = loaded.driver;
  find(calls.getErrorString, "cuGetErrorString");
  find(calls.getDevice, "cuDeviceGet");
  find(calls.retainPrimaryContext, "cuDevicePrimaryCtxRetain");
  find(calls.releasePrimaryContext, "cuDevicePrimaryCtxRelease_v2");
  find(calls.getCurrentContext, "cuCtxGetCurrent");
  find(calls.getContextId, "cuCtxGetId");
  find(calls.pushContext, "cuCtxPushCurrent_v2");
  find(calls.popContext, "cuCtxPopCurrent_v2");
  find(calls.getStreamContext, "cuStreamGetCtx");
  find(calls.getPointerAttributes, "cuPointerGetAttributes");
  return loaded;
}

}  // namespace

const CudaDriver& driver() {
  static const Loaded loaded = load();
  checkCuda(loaded.status, "start");
  return loaded.driver;
}

void checkDriver(CUresult status, const char* action) {
  if (status != CUDA_SUCCESS) {
    const char* reason = nullptr;
    driver().getErrorString(status, &reason);
    throw Error(ErrorCode::system,
                concat("CUDA cannot ", action, ": ", reason != nullptr ? reason : "unknown error"));
  }
}

}  // namespace allfold::detail
