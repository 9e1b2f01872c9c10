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

// Never destroyed, since a static communicator may outlive it.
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
    fcntl(fd, F_SETFD, FD_CLOEXEC);  // posix_spawn() and vfork() run no handlers.
  }
  const std::scoped_lock lock(sockets().mutex);
  sockets().all.insert(this);
}

BorrowedSocket::~BorrowedSocket() {
  const std::scoped_lock lock(sockets().mutex);
  sockets().all.erase(this);
}

// The descriptors stay taken, in case their owner closes them later.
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

// On a copy, which cannot turn into another file between the check and the call. The original is
// checked too, because closing a copy of some other file would drop the process's locks on it.
void BorrowedSocket::shutDown(int how) const noexcept {
  if (!isSame(fd_)) {
    return;
  }
  const Descriptor copy(fcntl(fd_, F_DUPFD_CLOEXEC, 0));
  if (const int fd = copy.get() >= 0 ? copy.get() : fd_; isSame(fd)) {  // There may be none left.
    shutdown(fd, how);
  }
}

}  // namespace allfold::detail
