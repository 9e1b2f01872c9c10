// Whether this build's kernels can run on a GPU. It needs none of CUDA's headers.
#pragma once

#include <allfold/config.h>

namespace allfold::detail {

/// Returns false if the GPU is too old, if the driver is too old for the toolkit or its PTX, or if
/// either is missing. It may create the primary context of `gpu`, but of no other GPU, and leaves
/// the thread's current context as it was. Thread-safe.
ALLFOLD_API bool kernelsRunOn(int gpu) noexcept;

}  // namespace allfold::detail
