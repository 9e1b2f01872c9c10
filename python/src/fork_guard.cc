#include "fork_guard.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <string>
#include <utility>

namespace allfold::pytorch {
namespace {

using Connection = std::pair<int, ino_t>;  // A descriptor's number alone may be reused.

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
      connections.emplace(descriptor, status.st_ino);
    }
  }
  return connections;
}

}  // namespace

std::list<detail::BorrowedSocket> borrowNewConnections(const std::function<void()>& connect) {
  const std::set<Connection> before = openConnections();
  connect();
  std::list<detail::BorrowedSocket> borrowed;
  for (const Connection& connection : openConnections()) {
    if (!before.contains(connection)) {
      borrowed.emplace_back(connection.first);
    }
  }
  return borrowed;
}

}  // namespace allfold::pytorch
