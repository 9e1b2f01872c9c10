// Tells GPU memory from host memory, without linking CUDA or starting it.
#pragma once

#include <allfold/config.h>

#include <atomic>

#include "base/libraries.h"
#include "base/text.h"

namespace allfold::detail {

/// Set once a CUDA driver has been found in the process.
ALLFOLD_API extern std::atomic<bool> hasCudaDriver;
ALLFOLD_API extern LibraryWatch cudaDriverWatch;

/// Looks for a CUDA driver that is already loaded, or loads one if `load` is set. Either way, this
/// searches the file system.
ALLFOLD_API void findCudaDriver(bool load = false);

ALLFOLD_API bool askCudaDriver(const void* pointer);

/// Whether `pointer` could be GPU memory, which is so once a CUDA driver has been loaded.
inline bool mayBeDeviceMemory(const void* pointer) {
  // Acquire: pairs with findCudaDriver(), which stores the driver's function first.
  if (!hasCudaDriver.load(std::memory_order_acquire)) {
    cudaDriverWatch.update(pointer, [] { findCudaDriver(); });
  }
  return hasCudaDriver.load(std::memory_order_acquire);
}

/// Whether `pointer` is GPU memory that the host cannot read. False for managed and pinned memory.
inline bool isDeviceMemory(const void* pointer) {
  return mayBeDeviceMemory(pointer) && askCudaDriver(pointer);
}

inline void checkOnHost(const void* pointer, const char* role) {
  if (isDeviceMemory(pointer)) {
    refuse("the ", role, " is in GPU memory, and this call takes host memory; see allfold/cuda.h");
  }
}

}  // namespace allfold::detail
