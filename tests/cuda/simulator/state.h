// What the simulator's files share.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>

namespace simulator {

/// Runs the body of one call of the runtime, unless that call is due to fail.
cudaError_t call(const std::function<cudaError_t()>& body);

std::recursive_mutex& mutex();

/// Whether a capture forbids this thread to wait or allocate.
bool isCapturing();
cudaMemoryType typeOf(const void* pointer);

/// Device memory can be touched only in here.
void withDeviceMemory(const std::function<void()>& work);

}  // namespace simulator
