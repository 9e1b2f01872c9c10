#include "fork_guard.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

namespace allfold::pytorch {
namespace {

struct Connection {
  int descriptor;
  ino_t inode;  // The descriptor's number may be reused.

  auto operator<=>(const Connection&) const = default;

  bool isOpen() const {
    struct stat status{};
    return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == inode;
  }
};

std::set<Connection> openConnections() {
  std::set<Connection> connections;
  std::error_code withoutProc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", withoutProc)) {
    const int descriptor = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t length = sizeof(peer);
    struct stat status{};
    if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
        (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) &&
        fstat(descriptor, &status) == 0) {
      connections.insert({descriptor, status.st_ino});
    }
  }
  return connections;
}

struct Guarded {
  std::mutex mutex;
  std::set<Connection> connections;
};

// Never destroyed, since the process may fork while it exits.
Guarded& guarded() {
  static auto& instance = *new Guarded;
  return instance;
}

// The numbers stay taken, so that a stray write by their owner cannot land in another file.
void closeInChild() {
  const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (nothing >= 0) {
    for (const Connection& connection : guarded().connections) {
      if (connection.isOpen()) {
        dup3(nothing, connection.descriptor, O_CLOEXEC);
      }
    }
    close(nothing);
  }
  guarded().mutex.unlock();
}

}  // namespace

void connectForThisProcessOnly(const std::function<void()>& connect) {
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { guarded().mutex.lock(); }, [] { guarded().mutex.unlock(); }, closeInChild);

  const std::set<Connection> before = openConnections();
  connect();
  std::set<Connection> opened = openConnections();
  std::erase_if(opened, [&](const Connection& connection) { return before.contains(connection); });

  const std::scoped_lock lock(guarded().mutex);
  std::erase_if(guarded().connections, [](const Connection& old) { return !old.isOpen(); });
  guarded().connections.merge(opened);
}

}  // namespace allfold::pytorch
