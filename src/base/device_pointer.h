// Tells GPU memory from host memory, without linking CUDA or starting it.
#pragma once

#include <allfold/config.h>

#include <atomic>

#include "base/text.h"

namespace allfold::detail {

/// Set once a CUDA driver has been found in the process.
ALLFOLD_API extern std::atomic<bool> hasCudaDriver;

/// Looks for a driver that is already loaded, or with `load` loads one. It searches the file
/// system, so it is for set-up only.
ALLFOLD_API void findCudaDriver(bool load = false);

ALLFOLD_API bool askCudaDriver(const void* pointer);

/// Whether it is memory that the host cannot read. Managed and pinned memory are not.
inline bool isDeviceMemory(const void* pointer) {
  // Acquire: pairs with findCudaDriver(), which stores the driver's function first.
  return hasCudaDriver.load(std::memory_order_acquire) && askCudaDriver(pointer);
}

inline void checkOnHost(const void* pointer, const char* role) {
  if (isDeviceMemory(pointer)) {
    refuse("the ", role, " is in GPU memory, and this call takes host memory; see allfold/cuda.h");
  }
}

}  // namespace allfold::detail
