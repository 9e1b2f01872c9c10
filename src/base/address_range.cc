#include "base/address_range.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <vector>

#include "base/errors.h"

namespace allfold::detail {
namespace {

constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Ranges {
  std::mutex mutex;
  std::vector<AddressRange*> all;
};

// Never destroyed, since a static buffer may outlive it.
Ranges& ranges() {
  static auto& instance = *new Ranges;
  return instance;
}

}  // namespace

// Addresses that the program may know stay reserved, so that touching them faults. The others go,
// since the child may set itself a limit on address space.
void AddressRange::clearAllInChild() {
  for (AddressRange* range : ranges().all) {
    munmap(range->start_ + range->usedBytes_, range->bytes_ - range->usedBytes_);
    range->bytes_ = range->usedBytes_;
    range->clear({0, range->bytes_});
  }
  ranges().mutex.unlock();
}

AddressRange::AddressRange(size_t bytes) : bytes_(bytes) {
  const std::scoped_lock lock(ranges().mutex);
  ranges().all.reserve(ranges().all.size() + 1);
  void* start = mmap(nullptr, bytes, PROT_NONE, kReserved, -1, 0);
  if (start == MAP_FAILED) {
    throw systemError("reserve address space", errno);
  }
  start_ = static_cast<std::byte*>(start);
  ranges().all.push_back(this);
}

AddressRange::~AddressRange() {
  const std::scoped_lock lock(ranges().mutex);
  std::erase(ranges().all, this);
  munmap(start_, bytes_);
}

// An mmap with MAP_FIXED may remove the old mapping and then fail, so the new one is moved there.
void AddressRange::map(Slice part, int flags, int fd, uint64_t fileOffset) {
  [[maybe_unused]] static const int installed = pthread_atfork(
      [] { ranges().mutex.lock(); }, [] { ranges().mutex.unlock(); }, clearAllInChild);
  const std::scoped_lock lock(ranges().mutex);
  void* made =
      mmap(nullptr, part.count, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(fileOffset));
  if (made == MAP_FAILED) {
    throw systemError("map memory", errno);
  }
  // UCX 1.13 replaces mremap() with a function that drops the target, so this makes the system call
  // itself. The madvise() loses no data. It tells an MPI's hooks to forget the pages that they have
  // registered at these addresses.
  madvise(start_ + part.offset, part.count, MADV_DONTNEED);
  if (syscall(SYS_mremap, made, part.count, part.count, MREMAP_MAYMOVE | MREMAP_FIXED,
              start_ + part.offset) == -1) {
    const int error = errno;
    munmap(made, part.count);
    throw systemError("move memory", error);
  }
  usedBytes_ = std::max(usedBytes_, part.offset + part.count);
}

// It fails only if the process has too many mappings. The old one then stays, and is not used.
void AddressRange::clear(Slice part) const noexcept {
  [[maybe_unused]] const void* const cleared =
      mmap(start_ + part.offset, part.count, PROT_NONE, kReserved | MAP_FIXED, -1, 0);
}

}  // namespace allfold::detail
