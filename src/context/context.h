// The resources that all communicators of a process share, because they are too expensive to have
// for each. The context lasts until the process's last communicator ends.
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

  /// The open arena with room for the most ranks, or null. It is the one that the ranks of a new
  /// set-up are most likely to share already.
  std::shared_ptr<Arena> largestArena();

  /// Constructs an Arena, or returns the existing one if another rank in this process has opened
  /// `id`.
  std::shared_ptr<Arena> openArena(uint64_t id, Descriptor file, size_t places, size_t own,
                                   bool fastStringStores);

 private:
  Pool<Workspace> workspaces_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Arena>> arenas_;  // The oldest comes first.
};

}  // namespace allfold::detail
