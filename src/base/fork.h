// A forked child inherits the library's objects, but not their threads. It must neither use them
// nor destroy them, which would end its parent's connections too.
#pragma once

#include <allfold/config.h>

#include <sys/types.h>

namespace allfold::detail {

/// Records the process in which it was constructed. isCurrent() is false in a forked child.
class ALLFOLD_API ForkGeneration {
 public:
  ForkGeneration();

  bool isCurrent() const { return generation_ == generation; }

 private:
  static unsigned generation;  // Written only in a new child, which has one thread.
  unsigned generation_ = generation;
};

/// A socket that other code owns and may close at any time. While this object lives, forked
/// children drop the socket. A child that kept it open would hide this process's death from the
/// peer.
class ALLFOLD_API BorrowedSocket {
 public:
  explicit BorrowedSocket(int fd);
  BorrowedSocket(const BorrowedSocket&) = delete;
  BorrowedSocket& operator=(const BorrowedSocket&) = delete;
  ~BorrowedSocket();

  int fd() const { return fd_; }

  /// Whether either end has closed the socket.
  bool closed() const;

  /// Whether the socket's owner in this process has closed it.
  bool closedHere() const { return !isSame(fd_); }

  /// As shutdown(2), from any thread.
  void shutDown(int how) const noexcept;

 private:
  static void dropAll();
  bool isSame(int fd) const;

  int fd_;
  ino_t inode_ = 0;  // Tells the socket from a later file with the same descriptor.
};

}  // namespace allfold::detail
