#include "shm/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/limits.h"
#include "base/system_call.h"

namespace allfold::detail {

Descriptor createSharedMemory(size_t bytes) {
  // Not the container's limit, since each rank's part may count against another.
  checkFits(bytes, static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)), "is");
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    throw systemError("create shared memory", EFBIG);  // Trying would raise SIGXFSZ.
  }
  Descriptor file(systemCall("create shared memory", [] {
    return memfd_create("allfold", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  }));
  const int fd = file.get();
  systemCall("protect shared memory", [&] { return fchmod(fd, S_IRUSR | S_IWUSR); });
  systemCall("size shared memory", [&] { return ftruncate(fd, static_cast<off_t>(bytes)); });
  systemCall("seal shared memory",
             [&] { return fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW); });
  return file;
}

Mapping mapSharedMemory(const Descriptor& file, size_t partBytes, size_t parts, size_t own) {
  struct stat status{};
  systemCall("inspect shared memory", [&] { return fstat(file.get(), &status); });
  if (static_cast<size_t>(status.st_size) != partBytes * parts) {
    throw systemError("use shared memory of another size", EINVAL);
  }
  // In steps, because a signal undoes the whole of an interrupted call.
  constexpr size_t kStep = 16 * kPageBytes;
  for (size_t done = 0, checkedTo = 0; done < partBytes; done += kStep) {
    if (done >= checkedTo) {  // The other ranks may be committing theirs out of the same memory.
      const size_t available = memoryAvailable();
      checkFits(partBytes - done + parts * kStep, available, "leaves");
      checkedTo = done + available / parts / 2;
    }
    systemCall("commit shared memory", [&] {
      return fallocate(file.get(), 0, static_cast<off_t>(own * partBytes + done),
                       static_cast<off_t>(std::min(kStep, partBytes - done)));
    });
  }
  return mapFile(file.get(), partBytes * parts);
}

}  // namespace allfold::detail
