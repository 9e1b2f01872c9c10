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

/// The same for a part of megabytes, which must fit the memory that is left. So many `parts` may be
/// committed out of that memory at once.
void commitLargePart(int fd, uint64_t offset, size_t bytes, size_t parts);

/// Maps a file of `parts` equal parts, and commits the memory of part `own`.
Mapping mapSharedMemory(const Descriptor& file, size_t partBytes, size_t parts, size_t own);

}  // namespace allfold::detail
