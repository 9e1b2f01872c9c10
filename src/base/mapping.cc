#include "base/mapping.h"

#include <sys/mman.h>

#include <cerrno>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace allfold::detail {
namespace {

Mapping mapOwned(size_t bytes, int flags, int fd, size_t offset = 0) {
  // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): no caller asks for 0 bytes.
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
  if (memory == MAP_FAILED) {
    throw systemError("map memory", errno);
  }
  return {static_cast<std::byte*>(memory), [bytes](std::byte* start) { munmap(start, bytes); }};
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

Mapping mapPrivate(size_t bytes) {
  checkFits(bytes, memoryLimit(), "is");
  return mapOwned(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

}  // namespace allfold::detail
