#include "shm/presence.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "base/text.h"

namespace allfold::detail {
namespace {

struct flock lockOn(size_t part) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(part);
  lock.l_len = 1;
  return lock;
}

}  // namespace

/// Closing any descriptor of a file drops all of the process's locks on it. So ranks that are
/// threads of one process close theirs together.
struct LockedMapping::File {
  std::vector<Descriptor> descriptors;
  Mapping mapping;
};

LockedMapping::LockedMapping(Descriptor memory, size_t partBytes, size_t parts, size_t own)
    : fd_(memory.get()) {
  static std::mutex mutex;
  static std::map<ino_t, std::weak_ptr<File>> files;
  struct stat status{};
  fstat(fd_, &status);  // mapSharedMemory() reports a failure.

  const std::scoped_lock lock(mutex);
  std::erase_if(files, [](const auto& entry) { return entry.second.expired(); });
  file_ = files[status.st_ino].lock();
  if (!file_) {
    files[status.st_ino] = file_ = std::make_shared<File>();
  }
  const Mapping mapping =
      mapSharedMemory(file_->descriptors.emplace_back(std::move(memory)), partBytes, parts, own);
  file_->mapping = file_->mapping ? file_->mapping : mapping;
  data_ = file_->mapping.get();

  struct flock presence = lockOn(own);
  if (fcntl(fd_, F_SETLK, &presence) != 0) {
    throw Error(ErrorCode::system, "cannot lock shared memory");
  }
}

void LockedMapping::leak() const noexcept {
  alignas(Mapping) std::array<std::byte, sizeof(Mapping)> neverDestroyed{};
  new (neverDestroyed.data()) Mapping(file_->mapping);
}

// Unlike F_GETLK, this also sees the locks of the process that asks.
bool LockedMapping::isAlive(size_t part) const {
  struct flock lock = lockOn(part);
  return fcntl(fd_, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace allfold::detail
