#include "fork_guard.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <charconv>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

namespace allfold::pytorch {
namespace {

constexpr std::chrono::milliseconds kLongestKernelTick{10};  // Socket timeouts are whole ticks.

using Connection = std::pair<int, ino_t>;  // A descriptor's number alone may be reused.

// Lists the process's IP connections. It avoids std::filesystem, which crashes in libstdc++ 12 if
// an allocation fails.
std::set<Connection> openConnections() {
  std::set<Connection> connections;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    int descriptor = -1;  // Stays -1 for "." and "..".
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), descriptor);
    sockaddr_storage peer{};
    socklen_t length = sizeof(peer);
    struct stat status{};
    if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
        (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) &&
        fstat(descriptor, &status) == 0) {
      connections.emplace(descriptor, status.st_ino);
    }
  }
  return connections;
}

template <typename T>
T socketOption(int descriptor, int level, int name) {
  T value{};
  socklen_t length = sizeof(value);
  getsockopt(descriptor, level, name, &value, &length);
  return value;
}

// Torch does not say which sockets are Gloo's, and other threads may open sockets at the same time.
// Gloo's are recognised by their options: they carry the group's timeout although they are
// non-blocking.
bool isGloos(int descriptor, std::chrono::milliseconds timeout) {
  const auto hasTimeout = [&](int name) {
    const auto value = socketOption<timeval>(descriptor, SOL_SOCKET, name);
    const auto set = std::chrono::seconds(value.tv_sec) + std::chrono::microseconds(value.tv_usec);
    return std::chrono::abs(set - timeout) <= kLongestKernelTick;
  };
  return (fcntl(descriptor, F_GETFL) & O_NONBLOCK) != 0 &&
         socketOption<int>(descriptor, IPPROTO_TCP, TCP_NODELAY) != 0 &&
         socketOption<int>(descriptor, SOL_SOCKET, SO_REUSEADDR) != 0 && hasTimeout(SO_SNDTIMEO) &&
         hasTimeout(SO_RCVTIMEO);
}

}  // namespace

std::list<detail::BorrowedSocket> borrowGlooConnections(std::chrono::milliseconds timeout,
                                                        const std::function<void()>& connect) {
  const std::set<Connection> before = openConnections();
  connect();
  std::list<detail::BorrowedSocket> borrowed;
  for (const Connection& connection : openConnections()) {
    if (!before.contains(connection) && isGloos(connection.first, timeout)) {
      borrowed.emplace_back(connection.first);
    }
  }
  return borrowed;
}

}  // namespace allfold::pytorch
