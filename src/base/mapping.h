// Memory from mmap. Failures throw Error with ErrorCode::system.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <memory>

namespace allfold::detail {

/// The last copy unmaps it.
using Mapping = std::shared_ptr<std::byte>;

/// The largest page that Linux uses.
inline constexpr size_t kPageBytes = size_t{64} * 1024;

/// Using more than there is would wake the OOM killer instead of failing.
void checkFits(size_t bytes, size_t room, const char* verb);

Mapping mapFile(int fd, size_t bytes);

/// Zeroed memory of this process alone.
ALLFOLD_API Mapping mapPrivate(size_t bytes);

}  // namespace allfold::detail
