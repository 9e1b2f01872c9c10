// The functions of CUDA's driver API that the runtime lacks, mostly on contexts. They are found
// with dlsym(), not linked, so that the library loads on a machine without a driver.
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
/// initialises CUDA, but creates no context.
const CudaDriver& driver();

void checkDriver(CUresult status, const char* action);

}  // namespace allfold::detail
