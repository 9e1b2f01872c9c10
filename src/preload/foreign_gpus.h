// Buffers that may be on AMD's or Intel's GPUs, and so are MPI's to reduce.
#pragma once

#include <atomic>

#include "base/libraries.h"

namespace allfold::preload {

/// Why the buffer is not known to be host memory, or null if it is. It is for after isOnHost().
const char* foreignGpuError(const void* pointer);

/// Sets hasGpuRuntime.
void findGpuRuntimes();
inline constinit std::atomic<bool> hasGpuRuntime{false};  // Relaxed: the watch orders it.
inline constinit detail::LibraryWatch gpuRuntimeWatch;

bool askGpuRuntimes(const void* pointer);

/// Whether no runtime, CUDA's included, has it on a GPU.
inline bool isOnHost(const void* pointer) {
  gpuRuntimeWatch.update(pointer, findGpuRuntimes);
  return !hasGpuRuntime.load(std::memory_order_relaxed) || askGpuRuntimes(pointer);
}

}  // namespace allfold::preload
