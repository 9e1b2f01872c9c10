// Stands in for the CUDA driver's API, as far as allfold and its tests use it.
#pragma once

// CUDA chose these names.
// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)
enum CUresult {
  CUDA_SUCCESS,
  CUDA_ERROR_INVALID_DEVICE,
  CUDA_ERROR_INVALID_CONTEXT,
  CUDA_ERROR_CONTEXT_IS_DESTROYED,
  CUDA_ERROR_UNKNOWN,
};
enum CUmemorytype { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2 };
enum CUpointer_attribute {
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  CU_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
  CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
};
using CUcontext = struct CUctx_st*;
using CUstream = struct CUstream_st*;
using CUdevice = int;
using CUdeviceptr = unsigned long long;

// As in CUDA's header. The driver's symbols without the suffix behave differently.
#define cuCtxPushCurrent cuCtxPushCurrent_v2
#define cuCtxPopCurrent cuCtxPopCurrent_v2
#define cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2

extern "C" {
CUresult cuGetErrorString(CUresult error, const char** text);
CUresult cuDeviceGet(CUdevice* device, int ordinal);
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease(CUdevice device);
CUresult cuCtxCreate(CUcontext* context, unsigned flags, CUdevice device);
CUresult cuCtxDestroy(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext* context);
CUresult cuCtxGetId(CUcontext context, unsigned long long* id);
CUresult cuCtxPushCurrent(CUcontext context);
CUresult cuCtxPopCurrent(CUcontext* context);
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context);
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr pointer);
}
// NOLINTEND(readability-identifier-naming, performance-enum-size)
