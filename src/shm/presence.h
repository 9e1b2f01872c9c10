// Tells whether the processes that share memory are alive, in whatever PID namespace.
//
// Each holds a POSIX lock on one byte of the memory's file. The kernel drops it however the
// process ends, and a forked child does not inherit it.
#pragma once

#include "shm/shared_memory.h"

namespace allfold::detail {

class LockedMapping {
 public:
  /// As mapSharedMemory(), and takes the lock of part `own`. Ranks in one process get the same
  /// mapping.
  LockedMapping(Descriptor memory, size_t partBytes, size_t parts, size_t own);

  std::byte* data() const { return data_; }

  bool isAlive(size_t part) const;

  /// Keeps the memory mapped for ever, because a transport may still read it.
  void leak() const noexcept;

 private:
  struct File;

  std::shared_ptr<File> file_;
  std::byte* data_;
  int fd_;
};

}  // namespace allfold::detail
