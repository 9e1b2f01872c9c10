#include "base/device_pointer.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>

namespace allfold::detail {
namespace {

// From the driver's cuda.h, whose values are part of its ABI.
constexpr int kMemoryTypeAttribute = 2;
constexpr int kIsManagedAttribute = 8;
constexpr unsigned kDeviceMemoryType = 2;
using GetAttributes = int (*)(unsigned count, int* attributes, void** values, uint64_t pointer);

std::atomic<GetAttributes> getAttributes{nullptr};  // Relaxed: hasCudaDriver orders it.

}  // namespace

std::atomic<bool> hasCudaDriver{false};
constinit LibraryWatch cudaDriverWatch;

// This function takes no lock of its own, because a library's constructor may call it while holding
// the dynamic loader's lock.
void findCudaDriver(bool load) {
  if (hasCudaDriver.load(std::memory_order_acquire)) {  // As in mayBeDeviceMemory().
    return;
  }
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));
  if (void* query = driver != nullptr ? dlsym(driver, "cuPointerGetAttributes") : nullptr) {
    getAttributes.store(reinterpret_cast<GetAttributes>(query), std::memory_order_relaxed);
    hasCudaDriver.store(true, std::memory_order_release);  // Release: publishes getAttributes.
  }
  dlerror();  // The program's own next dlerror() must not report this search.
}

// Before cuInit the driver returns an error, and then there is no GPU memory either.
bool askCudaDriver(const void* pointer) {
  unsigned type = 0;
  unsigned managed = 0;
  std::array attributes{kMemoryTypeAttribute, kIsManagedAttribute};
  std::array<void*, 2> values{&type, &managed};
  const GetAttributes query = getAttributes.load(std::memory_order_relaxed);
  return query(2, attributes.data(), values.data(), reinterpret_cast<uintptr_t>(pointer)) == 0 &&
         type == kDeviceMemoryType && managed == 0;
}

}  // namespace allfold::detail
