// What is too expensive to have for each communicator, and so exists once in a process. It lasts
// until the process's last communicator ends.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/pool.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "shm/arena.h"

namespace allfold::detail {

/// What a large call needs beside its buffers and its staging memory.
struct Workspace {
  Scratch scratch;
  ThreadPool threads;
};

/// Thread-safe.
class Context {
 public:
  static std::shared_ptr<Context> ofThisProcess();

  Pool<Workspace>& workspaces() { return workspaces_; }

  /// The one that is most likely to reach the ranks of a new set-up, or null.
  std::shared_ptr<Arena> largestArena();

  /// As Arena's constructor, unless another rank in this process has opened the same one.
  std::shared_ptr<Arena> openArena(uint64_t id, Descriptor file, size_t places, size_t own,
                                   bool fastStringStores);

 private:
  Pool<Workspace> workspaces_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Arena>> arenas_;  // The oldest comes first.
};

}  // namespace allfold::detail
