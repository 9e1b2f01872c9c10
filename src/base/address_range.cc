#include "base/address_range.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "base/errors.h"

namespace allfold::detail {
namespace {

constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Ranges {
  std::mutex mutex;
  std::vector<const AddressRange*> all;
};

// Never destroyed, since a static buffer may outlive it.
Ranges& ranges() {
  static auto& instance = *new Ranges;
  return instance;
}

void clearAllInChild() {
  for (const AddressRange* range : ranges().all) {
    range->clear({0, range->size()});
  }
  ranges().mutex.unlock();
}

}  // namespace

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

void AddressRange::map(Slice part, int flags, int fd, uint64_t fileOffset) const {
  [[maybe_unused]] static const int installed = pthread_atfork(
      [] { ranges().mutex.lock(); }, [] { ranges().mutex.unlock(); }, clearAllInChild);
  if (mmap(start_ + part.offset, part.count, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd,
           static_cast<off_t>(fileOffset)) == MAP_FAILED) {
    throw systemError("map memory", errno);
  }
}

// It fails only if the process has too many mappings. The old one then stays, and is not used.
void AddressRange::clear(Slice part) const noexcept {
  static_cast<void>(
      mmap(start_ + part.offset, part.count, PROT_NONE, kReserved | MAP_FIXED, -1, 0));
}

}  // namespace allfold::detail
