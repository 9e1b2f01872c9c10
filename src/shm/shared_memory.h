// Shared memory without a name. It does not live in /dev/shm, so that folder's size does not
// matter, and it goes when its last process does, however that ends.
//
// Failures throw Error with ErrorCode::system.
#pragma once

#include <cstdint>

#include "base/descriptor.h"
#include "base/mapping.h"

namespace allfold::detail {

Descriptor createSharedMemory(size_t bytes);

/// Gives the file these pages, and makes it longer if it must. They are then near this rank, and
/// touching them cannot raise SIGBUS.
void commitSharedMemory(int fd, uint64_t offset, size_t bytes);

/// As commitSharedMemory(), but it throws if too little memory is left. Up to `parts` processes may
/// be taking from that memory at the same time, so it checks again after each share.
void commitLargePart(int fd, uint64_t offset, size_t bytes, size_t parts);

}  // namespace allfold::detail
