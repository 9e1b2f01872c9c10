#include "base/device_pointer.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <mutex>

namespace allfold::detail {
namespace {

// From the driver's cuda.h, whose values are part of its ABI.
constexpr int kMemoryTypeAttribute = 2;
constexpr int kIsManagedAttribute = 8;
constexpr unsigned kDeviceMemoryType = 2;
using GetAttributes = int (*)(unsigned count, int* attributes, void** values, uint64_t pointer);

GetAttributes getAttributes = nullptr;

}  // namespace

std::atomic<bool> hasCudaDriver{false};

void findCudaDriver(bool load) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (getAttributes != nullptr) {
    return;
  }
  if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD))) {
    getAttributes = reinterpret_cast<GetAttributes>(dlsym(driver, "cuPointerGetAttributes"));
    hasCudaDriver.store(getAttributes != nullptr, std::memory_order_release);  // Publishes it.
  }
  dlerror();  // The program's own next dlerror() must not report this search.
}

// Before cuInit the driver returns an error, and then there is no GPU memory either.
bool askCudaDriver(const void* pointer) {
  unsigned type = 0;
  unsigned managed = 0;
  std::array attributes{kMemoryTypeAttribute, kIsManagedAttribute};
  std::array<void*, 2> values{&type, &managed};
  return getAttributes(2, attributes.data(), values.data(), reinterpret_cast<uintptr_t>(pointer)) ==
             0 &&
         type == kDeviceMemoryType && managed == 0;
}

}  // namespace allfold::detail
