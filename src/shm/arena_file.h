// The file that the processes of a host share. It has a place for each, and grows in rows that hold
// a chunk for every place. A process commits memory in its own chunks only, so that lies on its own
// NUMA node, and it maps a row when it first needs something there. Far beyond the rows, each
// process has a Heap.
//
// Each process also holds a POSIX lock on the byte that has its place's number. The kernel drops
// it however the process ends, and a forked child does not inherit it. So the locks tell who is
// alive, in whatever PID namespace.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "shm/shared_memory.h"

namespace allfold::detail {

/// Thread-safe.
class ArenaFile {
 public:
  /// Takes the lock of place `own`.
  ArenaFile(Descriptor file, size_t places, size_t chunkBytes, size_t own);

  size_t places() const { return places_; }
  size_t placeOf(uint64_t offset) const { return offset / chunkBytes_ % places_; }
  size_t chunkBytes() const { return chunkBytes_; }

  /// Closing any descriptor of the file would drop the process's lock. So one that another rank in
  /// this process has been sent stays open too.
  void keep(Descriptor copy);

  /// The offset of a chunk that this process has not used yet.
  uint64_t addChunk();

  void commit(uint64_t offset, size_t bytes) const { commitSharedMemory(fd_, offset, bytes); }
  void commitLarge(uint64_t offset, size_t bytes) const {
    commitLargePart(fd_, offset, bytes, places_);
  }

  /// Gives the memory back to the system. The file then has zeros there.
  void release(uint64_t offset, size_t bytes) const noexcept;

  /// The address of an offset in the rows.
  std::byte* at(uint64_t offset);

  int descriptor() const { return fd_; }

  bool isAlive(size_t place) const noexcept;

 private:
  static constexpr size_t kMostRows = 4096;

  size_t rowBytes() const { return places_ * chunkBytes_; }

  int fd_;
  size_t places_;
  size_t chunkBytes_;
  size_t own_;
  std::atomic<size_t> ownRows_{0};
  std::vector<std::atomic<std::byte*>> rows_;  // Null until it is mapped.
  std::mutex mutex_;                           // For the next two.
  std::vector<Descriptor> descriptors_;
  std::vector<Mapping> mappings_;
};

}  // namespace allfold::detail
