// Memory from mmap. Failures throw Error with ErrorCode::system.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <memory>
#include <span>

namespace allfold::detail {

/// The last copy unmaps it.
using Mapping = std::shared_ptr<std::byte>;

/// The largest page that Linux uses.
inline constexpr size_t kPageBytes = size_t{64} * 1024;

/// Using more than there is would wake the OOM killer instead of failing.
void checkFits(size_t bytes, size_t room, const char* verb);

Mapping mapFile(int fd, size_t bytes, size_t offset = 0);

/// A private mapping of some of a file, held in reserve to take the place of a shared one. Until
/// then it uses address space, but no memory.
class PrivateView {
 public:
  PrivateView(int fd, size_t offset, size_t bytes);
  PrivateView(const PrivateView&) = delete;
  PrivateView& operator=(const PrivateView&) = delete;
  ~PrivateView();

  /// Moves it over the shared mapping at `place` in one step, so that no other thread loses a
  /// write. From then on, other processes' writes to the file no longer reach `kept`, which is
  /// copied, and this process's no longer reach the file.
  void replace(std::byte* place, std::span<std::byte> kept);

 private:
  void* start_;  // Null once it has moved.
  size_t bytes_;
};

/// Zeroed memory of this process alone.
ALLFOLD_API Mapping mapPrivate(size_t bytes);

}  // namespace allfold::detail
