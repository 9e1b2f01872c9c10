// The memory from which a process hands out shared buffers: buffers of the program's that the other
// ranks of the host can read and write where they lie.
//
// Each process has its own stretch of the arena's file, so allocating needs no other rank, and a
// buffer serves every communicator on that arena. A rank names a buffer to its peers by a handle.
// They map the owner's stretch when they first need it, and never hear of a buffer being freed.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <span>

#include "base/address_range.h"
#include "base/bytes.h"
#include "base/fork.h"
#include "shm/arena_file.h"

namespace allfold::detail {

/// Keeps this thread's earlier reads and writes of shared buffers apart from its later ones.
/// ThreadSanitizer has no fences.
inline void fenceSharedBuffers() {
#ifndef __SANITIZE_THREAD__
  std::atomic_thread_fence(std::memory_order_acq_rel);
#endif
}

/// Thread-safe.
class Heap {
 public:
  /// Where a buffer lies in its owner's heap. 0 stands for a buffer that is not shared.
  using Handle = uint64_t;

  /// `own` is this process's place in the file.
  Heap(ArenaFile& file, size_t own);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  /// Whether the process's resource limits allow it a heap, and views of its peers' heaps.
  bool isAllowed() const { return isAllowed_; }

  /// Committed memory, which may hold old data. Returns null if the heap has no room, or is not
  /// allowed. Throws if the machine has too little memory.
  std::byte* allocate(size_t bytes);
  void free(const std::byte* buffer) noexcept;

  /// The handle of any bytes that lie within one shared buffer, or else 0.
  Handle find(const void* data, size_t bytes) const {
    // Acquire: pairs with reserve(), so a size that is not 0 comes with its start.
    const size_t size = size_.load(std::memory_order_acquire);
    const uint64_t offset = addressOf(data) - start_.load(std::memory_order_relaxed);
    return offset < size ? findBlock(offset, bytes) : 0;
  }

  /// The address here of a buffer of the process at `place`.
  std::byte* resolve(size_t place, Handle handle);

  /// Turns the buffer that holds `output` into private memory with the same contents. After a call
  /// has failed, a peer that was stopped may yet go on with it, and write to this rank's output.
  void withdraw(std::span<std::byte> output);

  /// Comes after peers have written to `output`. If the failure of another communicator has
  /// withdrawn the buffer meanwhile, their writes may have been lost.
  void throwIfWithdrawn(std::span<const std::byte> output) const;

 private:
  enum class State : uint8_t {
    empty,      // It has no memory.
    kept,       // It is free, and has kept its memory for the next allocation.
    shared,     // The program has it.
    withdrawn,  // The program has it, as private memory.
    retired,    // It was withdrawn and then freed. A peer may still write to it, so nobody gets it.
  };
  struct Block {
    size_t bytes;
    State state;
  };
  using Blocks = std::map<uint64_t, Block>;  // By offset. Together they cover the heap.

  /// The first `bytes` of a process's heap.
  struct View {
    Mapping memory;
    size_t bytes;
  };

  void reserve();
  Blocks::iterator bestFit(State state, size_t bytes);
  void commit(uint64_t offset, size_t bytes);
  void release(Blocks::iterator block, State state) noexcept;
  Blocks::iterator merge(Blocks::iterator block) noexcept;
  Handle findBlock(uint64_t offset, size_t bytes) const;

  ArenaFile& file_;
  uint64_t fileOffset_;
  bool isAllowed_;
  ForkGeneration generation_;
  std::atomic<uintptr_t> start_{0};  // These two describe range_, for find() to use without a lock.
  std::atomic<size_t> size_{0};
  std::vector<std::atomic<const View*>> longestViews_;  // By place. Null until it is mapped.

  mutable std::mutex mutex_;  // For the rest.
  std::unique_ptr<AddressRange> range_;
  Blocks blocks_;
  size_t keptBytes_ = 0;
  std::list<View> views_;  // Shorter ones stay, since another thread's call may be using them.
};

}  // namespace allfold::detail
