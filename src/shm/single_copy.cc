#include "shm/single_copy.h"

#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/bytes.h"
#include "base/system_call.h"

namespace allfold::detail {

std::unique_ptr<ProcessHandle> ProcessHandle::make(bool readable) {
  auto own = std::make_unique<ProcessHandle>();
  if (struct stat status{}; readable && stat("/proc/self/ns/pid", &status) == 0) {
    *own = {static_cast<uint64_t>(getpid()), status.st_ino, addressOf(&own->token), randomNumber()};
  }
  return own;
}

bool ProcessHandle::probe(const ProcessHandle& own) const {
  return pid != 0 && pidNamespace == own.pidNamespace && read(nullptr, 0, 0) == 0;
}

int ProcessHandle::read(void* to, uint64_t address, size_t bytes) const {
  uint64_t found = ~token;
  const std::array<iovec, 2> local{{{&found, sizeof(found)}, {to, bytes}}};
  // NOLINTBEGIN(performance-no-int-to-ptr): they are another process's addresses.
  const std::array<iovec, 2> remote{{{reinterpret_cast<void*>(tokenAddress), sizeof(found)},
                                     {reinterpret_cast<void*>(address), bytes}}};
  // NOLINTEND(performance-no-int-to-ptr)
  const ssize_t got = process_vm_readv(static_cast<pid_t>(pid), local.data(), local.size(),
                                       remote.data(), remote.size(), 0);
  if (got < 0 && errno != EFAULT) {
    return errno;
  }
  return found != token ? ESRCH : std::cmp_equal(got, sizeof(found) + bytes) ? 0 : EFAULT;
}

}  // namespace allfold::detail
