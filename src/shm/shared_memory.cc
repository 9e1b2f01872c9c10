#include "shm/shared_memory.h"

#include <allfold/index.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/system_call.h"

namespace allfold::detail {

namespace {

// Trying would raise SIGXFSZ.
void checkFileLimit(uint64_t bytes, const char* action) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    throw systemError(action, EFBIG);
  }
}

}  // namespace

Descriptor createSharedMemory(size_t bytes) {
  checkFileLimit(bytes, "create shared memory");
  Descriptor file(systemCall("create shared memory", [] {
    return memfd_create("allfold", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  }));
  const int fd = file.get();
  systemCall("protect shared memory", [&] { return fchmod(fd, S_IRUSR | S_IWUSR); });
  systemCall("size shared memory", [&] { return ftruncate(fd, static_cast<off_t>(bytes)); });
  systemCall("seal shared memory", [&] { return fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK); });
  return file;
}

void commitSharedMemory(int fd, uint64_t offset, size_t bytes) {
  checkFileLimit(offset + bytes, "commit shared memory");
  // In steps, because a signal undoes the whole of an interrupted call.
  for (size_t done = 0; done < bytes; done += kMiB) {
    systemCall("commit shared memory", [&] {
      return fallocate(fd, 0, static_cast<off_t>(offset + done),
                       static_cast<off_t>(std::min(kMiB, bytes - done)));
    });
  }
}

void commitLargePart(int fd, uint64_t offset, size_t bytes, size_t parts) {
  for (size_t done = 0, step = 0; done < bytes; done += step) {
    const size_t available = memoryAvailable();
    checkFits(bytes - done + parts * kMiB, available, "leaves");
    step = std::min(bytes - done, roundUp(available / parts / 2, kMiB));
    commitSharedMemory(fd, offset + done, step);
  }
}

}  // namespace allfold::detail
