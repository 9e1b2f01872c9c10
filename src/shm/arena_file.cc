#include "shm/arena_file.h"

#include <fcntl.h>

#include "base/errors.h"
#include "base/text.h"

namespace allfold::detail {
namespace {

struct flock lockOn(size_t place) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(place);
  lock.l_len = 1;
  return lock;
}

}  // namespace

ArenaFile::ArenaFile(Descriptor file, size_t places, size_t chunkBytes, size_t own)
    : fd_(file.get()), places_(places), chunkBytes_(chunkBytes), own_(own), rows_(kMostRows) {
  descriptors_.reserve(places);  // So that keep() cannot fail.
  descriptors_.push_back(std::move(file));
  struct flock presence = lockOn(own);
  if (fcntl(fd_, F_SETLK, &presence) != 0) {
    throw systemError("lock shared memory", errno);
  }
}

void ArenaFile::keep(Descriptor copy) {
  const std::scoped_lock lock(mutex_);
  descriptors_.push_back(std::move(copy));
}

uint64_t ArenaFile::addChunk() {
  // Relaxed: it guards no data.
  return ownRows_.fetch_add(1, std::memory_order_relaxed) * rowBytes() + own_ * chunkBytes_;
}

void ArenaFile::release(uint64_t offset, size_t bytes) const noexcept {
  fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

std::byte* ArenaFile::at(uint64_t offset) {
  const size_t index = offset / rowBytes();
  if (index >= kMostRows) {
    throw Error(ErrorCode::system, "there is no shared memory for so many communicators");
  }
  // Acquire and release: whoever has the address may use the mapping.
  std::byte* row = rows_[index].load(std::memory_order_acquire);
  if (row == nullptr) {
    const std::scoped_lock lock(mutex_);
    if (row = rows_[index].load(std::memory_order_acquire); row == nullptr) {
      row = mappings_.emplace_back(mapFile(fd_, rowBytes(), index * rowBytes())).get();
      rows_[index].store(row, std::memory_order_release);
    }
  }
  return row + offset % rowBytes();
}

// Unlike F_GETLK, this also sees the lock of the process that asks.
bool ArenaFile::isAlive(size_t place) const noexcept {
  struct flock lock = lockOn(place);
  return fcntl(fd_, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace allfold::detail
