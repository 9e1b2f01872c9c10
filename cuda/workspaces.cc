#include "workspaces.h"

#include <bit>
#include <map>
#include <mutex>

#include "status.h"

namespace allfold::detail {
namespace {

struct Workspaces {
  std::mutex mutex;
  std::multimap<int, std::byte*> spare;
  std::map<std::pair<int, Device::Handle>, void*> opened;
};

// Never destroyed, since a static communicator may outlive it.
Workspaces& workspaces() {
  static auto& instance = *new Workspaces;
  return instance;
}

}  // namespace

std::byte* takeWorkspace(int gpu) {
  Workspaces& all = workspaces();
  const std::scoped_lock lock(all.mutex);
  if (const auto spare = all.spare.extract(gpu)) {
    return spare.mapped();
  }
  void* memory = nullptr;
  // IPC shares whole blocks of 2 MiB, and the program's own memory must not lie in them.
  checkCuda(cudaMalloc(&memory, roundUp(Device::kWorkspaceBytes, 2 * kMiB)),
            "allocate a workspace");
  return static_cast<std::byte*>(memory);
}

void returnWorkspace(int gpu, std::byte* workspace) {
  const std::scoped_lock lock(workspaces().mutex);
  workspaces().spare.emplace(gpu, workspace);
}

const std::byte* openWorkspace(int gpu, const Device::Handle& handle) {
  const std::scoped_lock lock(workspaces().mutex);
  void*& memory = workspaces().opened[{gpu, handle}];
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
