#include "base/fork.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include "base/descriptor.h"

namespace allfold::detail {
namespace {

struct Sockets {
  std::mutex mutex;
  std::multiset<const BorrowedSocket*> all;
};

// The list of sockets is never destroyed, because a static communicator may still use it at exit.
Sockets& sockets() {
  static auto& instance = *new Sockets;
  return instance;
}

}  // namespace

unsigned ForkGeneration::generation = 0;

ForkGeneration::ForkGeneration() {
  [[maybe_unused]] static const int installed =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

BorrowedSocket::BorrowedSocket(int fd) : fd_(fd) {
  [[maybe_unused]] static const int installed =
      pthread_atfork([] { sockets().mutex.lock(); }, [] { sockets().mutex.unlock(); }, dropAll);
  if (struct stat status{}; fstat(fd, &status) == 0) {
    inode_ = status.st_ino;
    fcntl(fd, F_SETFD, FD_CLOEXEC);  // posix_spawn() and vfork() run no atfork handlers.
  }
  const std::scoped_lock lock(sockets().mutex);
  sockets().all.insert(this);
}

BorrowedSocket::~BorrowedSocket() {
  const std::scoped_lock lock(sockets().mutex);
  sockets().all.erase(this);
}

// Runs in a forked child, and replaces each borrowed socket with an unconnected one. The
// descriptors stay open, because their owner may close them later.
void BorrowedSocket::dropAll() {
  const int blank = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  for (const BorrowedSocket* borrowed : sockets().all) {
    if (blank >= 0 && borrowed->isSame(borrowed->fd_)) {
      dup3(blank, borrowed->fd_, O_CLOEXEC);
    }
  }
  if (blank >= 0) {
    close(blank);
  }
  sockets().mutex.unlock();
}

bool BorrowedSocket::isSame(int fd) const {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == inode_;
}

bool BorrowedSocket::closed() const {
  pollfd watch{fd_, POLLRDHUP, 0};
  return poll(&watch, 1, 0) > 0 || !isSame(fd_);
}

// The shutdown goes through a duplicate descriptor, which the owner cannot close and reuse between
// the check and the call. The original is checked first, because closing a duplicate of some other
// file would drop the process's locks on that file.
void BorrowedSocket::shutDown(int how) const noexcept {
  if (!isSame(fd_)) {
    return;
  }
  const Descriptor copy(fcntl(fd_, F_DUPFD_CLOEXEC, 0));
  // If the process is out of descriptors, use the original.
  if (const int fd = copy.get() >= 0 ? copy.get() : fd_; isSame(fd)) {
    shutdown(fd, how);
  }
}

}  // namespace allfold::detail
