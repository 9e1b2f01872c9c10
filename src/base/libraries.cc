#include "base/libraries.h"

#include <link.h>
#include <pthread.h>

#include <mutex>

namespace allfold::detail {

uint64_t librariesLoaded() noexcept {
  // dl_iterate_phdr() takes the loader's lock, and a child that was forked while another thread
  // held that lock could never load a library. This mutex makes fork() wait until the call has
  // returned.
  static std::mutex mutex;
  static constexpr auto kUnlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int installed =
      pthread_atfork([] { mutex.lock(); }, kUnlock, kUnlock);

  const std::scoped_lock lock(mutex);
  uint64_t loaded = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* first, size_t /*size*/, void* count) {
        *static_cast<uint64_t*>(count) = first->dlpi_adds;
        return 1;
      },
      &loaded);
  return loaded;
}

}  // namespace allfold::detail
