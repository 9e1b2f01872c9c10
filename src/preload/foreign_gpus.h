// Buffers that may be on AMD's or Intel's GPUs, and so are MPI's to reduce.
#pragma once

namespace allfold::preload {

/// Why the buffer is not known to be host memory, or null if it is.
const char* foreignGpuError(const void* pointer);

/// Whether foreignGpuError() can be anything but null for this buffer.
bool hasForeignGpuRuntime(const void* pointer);

}  // namespace allfold::preload
