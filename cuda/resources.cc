#include "resources.h"

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <mutex>

namespace allfold::detail {
namespace {

struct Pool {
  std::mutex mutex;
  std::list<Resources> resources;
  std::map<std::pair<unsigned long long, Device::Handle>, void*> opened;
};

// The pool is never destroyed, since a communicator with static storage could outlive it.
Pool& pool() {
  static auto& instance = *new Pool;
  return instance;
}

}  // namespace

Resources::Lease Resources::take(const Context& context) {
  const std::scoped_lock lock(pool().mutex);
  for (Resources& spare : pool().resources) {
    // Acquire: pairs with GiveBack. Only the lock's holder sets the flag.
    if (spare.contextId_ == context.id && !spare.taken_.load(std::memory_order_acquire) &&
        spare.isIdle()) {
      spare.taken_.store(true, std::memory_order_relaxed);
      return Lease(&spare);
    }
  }
  return Lease(&pool().resources.emplace_back(context));
}

Resources::Resources(const Context& context) : contextId_(context.id) {
  std::ranges::generate(queues_, makeStream);
  std::ranges::generate(marks_, makeEvent);
}

bool Resources::isIdle() const {
  return std::ranges::all_of(
      queues_, [](const CudaStream& queue) { return isComplete(cudaStreamQuery(queue.get())); });
}

// Growing leaks the old block. That happens only after the probe's few bytes, or when staging for
// more than 2048 ranks.
std::byte* Resources::pinned(size_t bytes) {
  if (bytes > pinned_.size()) {
    void* memory = nullptr;
    checkCuda(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "allocate pinned memory");
    pinned_ = {static_cast<std::byte*>(memory), bytes};
  }
  return pinned_.data();
}

std::byte* Resources::workspace() {
  if (workspace_ == nullptr) {
    void* memory = nullptr;
    // IPC shares whole blocks of 2 MiB, and the program's own memory must not lie in them.
    checkCuda(cudaMalloc(&memory, roundUp(Device::kWorkspaceBytes, 2 * kMiB)),
              "allocate a workspace");
    workspace_ = static_cast<std::byte*>(memory);
  }
  return workspace_;
}

const std::byte* openWorkspace(const Context& context, const Device::Handle& handle) {
  const std::scoped_lock lock(pool().mutex);
  void*& memory = pool().opened[{context.id, handle}];
  if (memory == nullptr) {
    void* opened = nullptr;
    checkCuda(cudaIpcOpenMemHandle(&opened, std::bit_cast<cudaIpcMemHandle_t>(handle),
                                   cudaIpcMemLazyEnablePeerAccess),
              "open another rank's memory");
    memory = opened;
  }
  return static_cast<const std::byte*>(memory);
}

}  // namespace allfold::detail
