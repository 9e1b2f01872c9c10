// Shared memory without a name. It does not live in /dev/shm, so that folder's size does not
// matter, and it goes when its last process does, however that ends.
//
// Failures throw Error with ErrorCode::system.
#pragma once

#include "base/descriptor.h"
#include "base/mapping.h"

namespace allfold::detail {

Descriptor createSharedMemory(size_t bytes);

/// Maps a file of `parts` equal parts, and commits the memory of part `own`. Its pages are then
/// near this rank, and touching them cannot raise SIGBUS.
Mapping mapSharedMemory(const Descriptor& file, size_t partBytes, size_t parts, size_t own);

}  // namespace allfold::detail
