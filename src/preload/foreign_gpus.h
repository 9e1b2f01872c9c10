// Detects buffers that may be on AMD's or Intel's GPUs, which only MPI can handle.
#pragma once

#include <atomic>

#include "base/libraries.h"

namespace allfold::preload {

/// Why the buffer may not be host memory, or null. Call isOnHost() first, which finds the runtimes.
const char* foreignGpuError(const void* pointer);

/// Sets hasGpuRuntime.
void findGpuRuntimes();
inline constinit std::atomic<bool> hasGpuRuntime{false};  // Relaxed: gpuRuntimeWatch orders it.
inline constinit detail::LibraryWatch gpuRuntimeWatch;

bool askGpuRuntimes(const void* pointer);

/// Whether the pointer is to host memory, according to every loaded GPU runtime, CUDA included.
inline bool isOnHost(const void* pointer) {
  gpuRuntimeWatch.update(pointer, findGpuRuntimes);
  return !hasGpuRuntime.load(std::memory_order_relaxed) || askGpuRuntimes(pointer);
}

}  // namespace allfold::preload
