// Memory from mmap. Failures throw Error with ErrorCode::system.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <memory>

namespace allfold::detail {

/// Memory that is given back when the last copy of this pointer ends.
using Mapping = std::shared_ptr<std::byte>;

/// The largest page that Linux uses.
inline constexpr size_t kPageBytes = size_t{64} * 1024;

/// Throws if `bytes` exceed `room`. Linux would grant them, and later wake the OOM killer.
void checkFits(size_t bytes, size_t room, const char* verb);

Mapping mapFile(int fd, size_t bytes, size_t offset = 0);

/// Zeroed memory of this process alone.
ALLFOLD_API Mapping mapPrivate(size_t bytes);

}  // namespace allfold::detail
