// The device memory that ranks share. CUDA forbids freeing it while another process has it open,
// and destroying a communicator is not collective. So it is never freed or closed: a process keeps
// its own for later communicators, and opens each of its peers' once.
#pragma once

#include "base/device.h"

namespace allfold::detail {

// `gpu` must be the current one. All are thread-safe.

std::byte* takeWorkspace(int gpu);

/// No peer may still be reading it.
void returnWorkspace(int gpu, std::byte* workspace);

const std::byte* openWorkspace(int gpu, const Device::Handle& handle);

}  // namespace allfold::detail
