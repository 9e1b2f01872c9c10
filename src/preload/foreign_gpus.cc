#include "preload/foreign_gpus.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <string_view>

#include "base/device_pointer.h"

namespace allfold::preload {
namespace {

using HipQuery = int (*)(void* attributes, const void* pointer);
using HipLastError = int (*)();

// Relaxed: the pointers are to code, and gpuRuntimeWatch orders all three.
std::atomic<HipQuery> hipQuery{nullptr};
std::atomic<HipLastError> hipLastError{nullptr};
std::atomic<bool> hasLevelZero{false};

/// Looks up `symbol` in an already loaded library that has `name` in its path, and keeps that
/// library loaded. Returns null if there is no such library or symbol.
void* findSymbol(std::string_view name, const char* symbol) {
  struct Search {
    std::string_view name;
    std::array<char, PATH_MAX> path{};
  } search{name};
  const auto matches = [](dl_phdr_info* library, size_t /*size*/, void* data) {
    auto& [wanted, found] = *static_cast<Search*>(data);
    const std::string_view path = library->dlpi_name;
    return static_cast<int>(path.find(wanted) != std::string_view::npos &&
                            path.copy(found.data(), found.size() - 1) > 0);
  };
  if (dl_iterate_phdr(matches, &search) == 0) {
    return nullptr;
  }
  void* library = dlopen(search.path.data(), RTLD_LAZY | RTLD_NOLOAD);
  void* address = library != nullptr ? dlsym(library, symbol) : nullptr;
  dlerror();  // The program's own next dlerror() must not report this search.
  return address;
}

}  // namespace

void findGpuRuntimes() {
  hipLastError.store(reinterpret_cast<HipLastError>(findSymbol("/libamdhip64", "hipGetLastError")),
                     std::memory_order_relaxed);
  hipQuery.store(reinterpret_cast<HipQuery>(findSymbol("/libamdhip64", "hipPointerGetAttributes")),
                 std::memory_order_relaxed);
  hasLevelZero.store(
      findSymbol("/libze_loader.", "zeMemAllocDevice") != nullptr && access("/dev/dri", F_OK) == 0,
      std::memory_order_relaxed);
  detail::findCudaDriver();
  if (detail::hasCudaDriver.load(std::memory_order_relaxed) ||
      hipQuery.load(std::memory_order_relaxed) != nullptr ||
      hasLevelZero.load(std::memory_order_relaxed)) {
    hasGpuRuntime.store(true, std::memory_order_relaxed);
  }
}

bool askGpuRuntimes(const void* pointer) {
  return !detail::isDeviceMemory(pointer) && foreignGpuError(pointer) == nullptr;
}

const char* foreignGpuError(const void* pointer) {
  // Level Zero classifies a pointer only within a context, and the program's context is not known
  // here.
  if (hasLevelZero.load(std::memory_order_relaxed)) {
    return "Intel's GPU runtime is loaded, and allfold cannot tell its pointers from the host's";
  }
  const HipQuery query = hipQuery.load(std::memory_order_relaxed);
  if (query == nullptr) {
    return nullptr;
  }
  // The attributes start with the kind of memory. HIP's versions number the kinds differently, but
  // 0 is host memory in all of them. Older versions fail the query for memory that they do not
  // know.
  alignas(8) std::array<int32_t, 32> attributes{};
  if (query(attributes.data(), pointer) == 0) {
    return attributes[0] != 0 ? "a buffer belongs to AMD's GPU runtime" : nullptr;
  }
  if (const HipLastError clear = hipLastError.load(std::memory_order_relaxed)) {
    clear();
  }
  return nullptr;
}

}  // namespace allfold::preload
