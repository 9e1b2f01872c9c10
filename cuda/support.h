// Whether this build's kernels can run on a GPU. It needs none of CUDA's headers.
#pragma once

#include <allfold/config.h>

namespace allfold::detail {

/// False for a GPU that is too old, a driver that is too old for the toolkit or its PTX, and no
/// such GPU or driver at all. It may create the primary context of `gpu`, but of no other, and the
/// thread's current context stays as it was. Thread-safe.
ALLFOLD_API bool kernelsRunOn(int gpu) noexcept;

}  // namespace allfold::detail
