// What allfold-bench needs from CUDA. In a build without it, no_gpu.cc refuses everything.
#pragma once

#include <allfold/communicator.h>

#include <memory>
#include <string>

namespace bench::gpu {

/// Deals this host's GPUs out by rank, and returns the name of this rank's.
std::string select(int rank);

std::shared_ptr<std::byte> allocate(size_t bytes);
std::shared_ptr<std::byte> allocatePinned(size_t bytes);

/// In either direction. It is complete on return.
void copy(void* to, const void* from, size_t bytes);

allfold::Collectives on(allfold::Communicator& comm);

}  // namespace bench::gpu
