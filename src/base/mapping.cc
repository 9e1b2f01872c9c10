#include "base/mapping.h"

#include <sys/mman.h>

#include <cerrno>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"

namespace allfold::detail {
namespace {

void* mapPages(size_t bytes, int flags, int fd, size_t offset) {
  // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): no caller asks for 0 bytes.
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
  if (memory == MAP_FAILED) {
    throw systemError("map memory", errno);
  }
  return memory;
}

Mapping mapOwned(size_t bytes, int flags, int fd, size_t offset = 0) {
  return {static_cast<std::byte*>(mapPages(bytes, flags, fd, offset)),
          [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace

void checkFits(size_t bytes, size_t room, const char* verb) {
  if (bytes > room) {
    throw Error(ErrorCode::system, concat("cannot allocate ", bytes,
                                          " bytes: the machine's memory, or the limit of the ",
                                          "container, ", verb, ' ', room));
  }
}

Mapping mapFile(int fd, size_t bytes, size_t offset) {
  return mapOwned(bytes, MAP_SHARED, fd, offset);
}

PrivateView::PrivateView(int fd, size_t offset, size_t bytes)
    : start_(mapPages(bytes, MAP_PRIVATE | MAP_NORESERVE, fd, offset)), bytes_(bytes) {}

PrivateView::~PrivateView() {
  if (start_ != nullptr) {
    munmap(start_, bytes_);
  }
}

void PrivateView::replace(std::byte* place, std::span<std::byte> kept) {
  if (mremap(start_, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED) {
    throw systemError("make a shared buffer private", errno);
  }
  start_ = nullptr;
  // A private page shows the file until it is written to. So this writes to each, and changes
  // nothing.
  constexpr size_t kSmallestPage = 4096;
  for (size_t done = 0; done < kept.size();) {
    auto* byte = reinterpret_cast<volatile unsigned char*>(&kept[done]);
    *byte = *byte;
    done += kSmallestPage - addressOf(&kept[done]) % kSmallestPage;
  }
}

Mapping mapPrivate(size_t bytes) {
  checkFits(bytes, memoryLimit(), "is");
  return mapOwned(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

}  // namespace allfold::detail
