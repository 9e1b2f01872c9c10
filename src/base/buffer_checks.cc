#include "base/buffer_checks.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "base/device_pointer.h"

namespace allfold::detail {

void checkMapped(const void* part, size_t bytes, const void* start, const char* role) {
  constexpr size_t kLargestAddressSpace = size_t{1} << 56;
  const size_t skip = addressOf(part) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* page = const_cast<std::byte*>(static_cast<const std::byte*>(part)) - skip;
  // msync with MS_ASYNC writes nothing, and fails with ENOMEM if the range has unmapped pages. GPU
  // memory is exempt, because the kernel may have no mapping for it.
  if (bytes > kLargestAddressSpace ||
      (msync(page, skip + bytes, MS_ASYNC) != 0 && errno == ENOMEM && !isDeviceMemory(start))) {
    refuse("the ", role,
           " reaches beyond the memory that the process has there; is its size right?");
  }
}

}  // namespace allfold::detail
