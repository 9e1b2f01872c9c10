// Each allocation is a file in memory, so that another process can open it.
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <string>

#include "state.h"

namespace simulator {
namespace {

constexpr size_t kGuard = 4096;  // Poisoned for AddressSanitizer, on both sides.

struct Allocation {
  size_t bytes;
  cudaMemoryType type;
  int file;
};

auto& allocations() {
  static auto& all = *new std::map<char*, Allocation, std::greater<>>;
  return all;
}

cudaError_t map(void** memory, const Allocation& allocation) {
  const int access = allocation.type == cudaMemoryTypeDevice ? PROT_NONE : PROT_READ | PROT_WRITE;
  void* base = mmap(nullptr, allocation.bytes + 2 * kGuard, access, MAP_SHARED, allocation.file, 0);
  if (base == MAP_FAILED) {
    return cudaErrorInvalidValue;
  }
  // NOLINTNEXTLINE(misc-const-correctness): it is handed out as writable.
  char* start = static_cast<char*>(base) + kGuard;
  ASAN_POISON_MEMORY_REGION(base, kGuard);
  ASAN_POISON_MEMORY_REGION(start + allocation.bytes, kGuard);
  allocations()[start] = allocation;
  *memory = start;
  return cudaSuccess;
}

cudaError_t allocate(void** memory, size_t bytes, cudaMemoryType type) {
  if (isCapturing()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  ++controls().allocations;
  const int file = memfd_create("simulated GPU", MFD_CLOEXEC);
  return ftruncate(file, static_cast<off_t>(bytes + 2 * kGuard)) == 0
             ? map(memory, {bytes, type, file})
             : cudaErrorInvalidValue;
}

cudaError_t release(void* memory) {
  const auto node = allocations().extract(static_cast<char*>(memory));
  if (!node) {
    return cudaErrorInvalidValue;
  }
  ASAN_UNPOISON_MEMORY_REGION(node.key() - kGuard, kGuard);
  ASAN_UNPOISON_MEMORY_REGION(node.key() + node.mapped().bytes, kGuard);
  munmap(node.key() - kGuard, node.mapped().bytes + 2 * kGuard);
  close(node.mapped().file);
  return cudaSuccess;
}

void protect(int access) {
  for (const auto& [start, allocation] : allocations()) {
    if (allocation.type == cudaMemoryTypeDevice) {
      mprotect(start - kGuard, allocation.bytes + 2 * kGuard, access);
    }
  }
}

}  // namespace

cudaMemoryType typeOf(const void* pointer) {
  const std::scoped_lock lock(mutex());
  const auto* address = static_cast<const char*>(pointer);
  const auto found = allocations().lower_bound(address);
  return found != allocations().end() && address < found->first + found->second.bytes
             ? found->second.type
             : cudaMemoryTypeUnregistered;
}

void withDeviceMemory(const std::function<void()>& work) {
  protect(PROT_READ | PROT_WRITE);
  work();
  protect(PROT_NONE);
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return call([=] { return allocate(memory, bytes, cudaMemoryTypeDevice); });
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return call([=] { return allocate(memory, bytes, cudaMemoryTypeHost); });
}

cudaError_t cudaFree(void* memory) {
  return call([=] { return release(memory); });
}

cudaError_t cudaFreeHost(void* memory) {
  return cudaFree(memory);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const cudaMemoryType type = typeOf(pointer);
  *attributes = {type, 0, type == cudaMemoryTypeUnregistered ? nullptr : pointer};
  return call([] { return cudaSuccess; });
}

/// The driver's call, for the memory type and whether it is managed.
extern "C" int cuPointerGetAttributes(unsigned /*count*/, int* /*attributes*/, void** values,
                                      const void* pointer) {
  *static_cast<unsigned*>(values[0]) = typeOf(pointer);
  *static_cast<unsigned*>(values[1]) = 0;
  return 0;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* memory) {
  return call([=] {
    const Allocation& allocation = allocations().at(static_cast<char*>(memory));
    handle->reserved = {getpid(), allocation.file, static_cast<int64_t>(allocation.bytes)};
    return cudaSuccess;
  });
}

cudaError_t cudaIpcOpenMemHandle(void** memory, cudaIpcMemHandle_t handle, unsigned /*flags*/) {
  return call([=] {
    const auto& name = handle.reserved;
    if (controls().refuseIpc || name[0] == getpid()) {
      return cudaErrorNotSupported;
    }
    ++controls().handlesOpened;
    const auto path = "/proc/" + std::to_string(name[0]) + "/fd/" + std::to_string(name[1]);
    return map(memory, {static_cast<size_t>(name[2]), cudaMemoryTypeDevice,
                        open(path.c_str(), O_RDWR | O_CLOEXEC)});
  });
}
