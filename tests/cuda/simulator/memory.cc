// Each allocation is a file in memory, so that another process can open it.
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <map>
#include <stdexcept>
#include <string>

#include "state.h"

namespace simulator {
namespace {

constexpr size_t kGuard = 4096;  // Poisoned for AddressSanitizer, on both sides.

struct Allocation {
  size_t bytes;
  cudaMemoryType type;
  int file;
  const CUctx_st* context;
  bool hiddenFromKernels = false;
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

int newFile(size_t bytes) {
  const int file = memfd_create("simulated GPU", MFD_CLOEXEC);
  return ftruncate(file, static_cast<off_t>(bytes + 2 * kGuard)) == 0 ? file : -1;
}

cudaError_t allocate(void** memory, size_t bytes, cudaMemoryType type) {
  if (isCapturing()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  ++controls().allocations;
  controls().bytesAllocated += bytes;
  return map(memory, {bytes, type, newFile(bytes), &currentContext()});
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

const Allocation* find(const void* pointer) {
  const auto* address = static_cast<const char*>(pointer);
  const auto found = allocations().lower_bound(address);
  return found != allocations().end() && address < found->first + found->second.bytes
             ? &found->second
             : nullptr;
}

// No context has peer access to another.
bool isReachable(const Allocation* allocation, const CUctx_st* context) {
  return allocation != nullptr &&
         (allocation->type == cudaMemoryTypeHost || allocation->context == context);
}

}  // namespace

cudaMemoryType typeOf(const void* pointer) {
  const Lock lock;
  const Allocation* allocation = find(pointer);
  return allocation != nullptr ? allocation->type : cudaMemoryTypeUnregistered;
}

void freeMemoryOf(const CUctx_st& context) {
  for (auto next = allocations().begin(); next != allocations().end();) {
    if (const auto entry = next++; entry->second.context == &context) {
      release(entry->first);
    }
  }
}

void asKernel(const std::function<void()>& work) {
  const auto remap = [](int flags) {
    for (const auto& [start, allocation] : allocations()) {
      if (allocation.hiddenFromKernels &&
          mmap(start - kGuard, allocation.bytes + 2 * kGuard, PROT_READ | PROT_WRITE,
               MAP_FIXED | flags, allocation.file, 0) == MAP_FAILED) {
        throw std::runtime_error("the simulator cannot remap its memory");
      }
    }
  };
  remap(MAP_PRIVATE | MAP_ANONYMOUS);
  work();
  remap(MAP_SHARED);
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

// It waits for all the GPU's work, whoever queued it.
cudaError_t cudaFree(void* memory) {
  return call([=] {
    ++controls().blockingCalls;
    return release(memory);
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return cudaFree(memory);
}

// The runtime's manual says that it knows only the primary contexts' memory.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call([=] {
    const Allocation* allocation = find(pointer);
    *attributes = {typeOf(pointer), allocation != nullptr ? allocation->context->gpu : 0,
                   isReachable(allocation, &currentContext()) ? pointer : nullptr};
    return allocation == nullptr || allocation->context->primary
               ? cudaSuccess
               : cudaErrorIncompatibleDriverContext;
  });
}

// Host calls ask this too, so it is never due to fail.
// NOLINTNEXTLINE(readability-non-const-parameter): CUDA fixes the signature.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr pointer) {
  const Lock lock;
  const Allocation* allocation = find(std::bit_cast<const void*>(pointer));
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      *static_cast<CUdeviceptr*>(values[i]) = isReachable(allocation, topContext()) ? pointer : 0;
    } else if (allocation == nullptr || attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) {
      *static_cast<int*>(values[i]) = 0;
    } else {
      *static_cast<int*>(values[i]) = attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE
                                          ? allocation->type
                                          : allocation->context->gpu;
    }
  }
  return CUDA_SUCCESS;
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
    const Ipc ipc = controls().ipc;
    if (ipc == Ipc::refused || name[0] == getpid()) {
      return cudaErrorNotSupported;
    }
    ++controls().handlesOpened;
    const auto bytes = ipc == Ipc::firstMiBOnly ? size_t{1} << 20 : static_cast<size_t>(name[2]);
    if (ipc == Ipc::unmapped) {
      *memory = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      return cudaSuccess;
    }
    const auto path = "/proc/" + std::to_string(name[0]) + "/fd/" + std::to_string(name[1]);
    const int file =
        ipc == Ipc::otherMemory ? newFile(bytes) : open(path.c_str(), O_RDWR | O_CLOEXEC);
    return map(memory, {bytes, cudaMemoryTypeDevice, file, &currentContext(),
                        ipc == Ipc::otherMemoryInKernels});
  });
}
