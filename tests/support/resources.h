// What this process holds.
#pragma once

#include <malloc.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>

namespace allfold::test {

inline size_t heapBytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

inline ptrdiff_t descriptorCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

inline std::set<std::filesystem::path> threadIds() {
  return {std::filesystem::directory_iterator("/proc/self/task"), {}};
}

/// What all processes have committed in the arenas that this one has open.
inline size_t sharedBytes() {
  size_t total = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (struct stat status{}; read_symlink(entry, gone).string().starts_with("/memfd:allfold") &&
                              stat(entry.path().c_str(), &status) == 0) {
      total += static_cast<size_t>(status.st_blocks) * 512;
    }
  }
  return total;
}

}  // namespace allfold::test
