// The calls that only CUDA's driver has: those on contexts. They are looked up, not linked, so that
// the library loads without a driver.
#pragma once

#include <cuda.h>

namespace allfold::detail {

struct CudaDriver {
  decltype(&cuGetErrorString) getErrorString;
  decltype(&cuDeviceGet) getDevice;
  decltype(&cuDevicePrimaryCtxRetain) retainPrimaryContext;
  decltype(&cuDevicePrimaryCtxRelease) releasePrimaryContext;
  decltype(&cuCtxGetCurrent) getCurrentContext;
  decltype(&cuCtxGetId) getContextId;
  decltype(&cuCtxPushCurrent) pushContext;
  decltype(&cuCtxPopCurrent) popContext;
  decltype(&cuStreamGetCtx) getStreamContext;
  decltype(&cuPointerGetAttributes) getPointerAttributes;
};

/// Throws if there is no GPU, or its driver is too old for this build's runtime. The first call
/// starts CUDA, which makes no context.
const CudaDriver& driver();

void checkDriver(CUresult status, const char* action);

}  // namespace allfold::detail
