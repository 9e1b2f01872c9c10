#include "launch/store_client.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>

#include "base/system_call.h"
#include "launch/store_protocol.h"

namespace allfold::detail {
namespace {

using namespace std::chrono_literals;

bool awaitSocket(int socket, short event, const Deadline& deadline) {
  constexpr int kPollMilliseconds = 50;
  pollfd polled{socket, event, 0};
  while (systemCall("wait for the store", [&] { return poll(&polled, 1, kPollMilliseconds); }) ==
         0) {
    if (deadline.hasPassed()) {
      return false;
    }
  }
  return true;
}

struct SocketAddress {
  SocketAddress(int socket, decltype(&getsockname) get) {
    get(socket, reinterpret_cast<sockaddr*>(&address), &length);
  }

  bool operator==(const SocketAddress& other) const {
    return std::memcmp(&address, &other.address, length) == 0;
  }

  sockaddr_storage address{};
  socklen_t length = sizeof(address);
};

/// Returns 0, or a value of errno. The attempt is limited to a few seconds, so that a silent
/// address does not keep the host name's other addresses from being tried.
int connectTo(const addrinfo& to, const Deadline& deadline, Descriptor& made) {
  Descriptor own(socket(to.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  int error = 1;
  socklen_t length = sizeof(error);
  if (own.get() < 0 || setsockopt(own.get(), IPPROTO_TCP, TCP_NODELAY, &error, length) != 0 ||
      (connect(own.get(), to.ai_addr, to.ai_addrlen) != 0 && errno != EINPROGRESS)) {
    return errno;
  }
  const bool isShort = deadline.timeout() > 0s && deadline.timeout() < 5s;
  if (!awaitSocket(own.get(), POLLOUT, Deadline(isShort ? deadline.timeout() : 5s))) {
    return ETIMEDOUT;
  }
  getsockopt(own.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  // While nobody listens on a port of this host, TCP may pick that very port and connect to itself.
  if (error == 0 &&
      SocketAddress(own.get(), getsockname) == SocketAddress(own.get(), getpeername)) {
    // Reset the connection, or TIME_WAIT would block the port for a minute.
    const linger atOnce{1, 0};
    setsockopt(own.get(), SOL_SOCKET, SO_LINGER, &atOnce, sizeof(atOnce));
    return ECONNREFUSED;
  }
  if (error == 0) {
    made = std::move(own);
  }
  return error;
}

}  // namespace

void Deadline::pause() const {
  std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - start_) / 8, 1ms, 100ms));
}

StoreClient::StoreClient(const Launch& launch, const Deadline& deadline)
    : where_(concat("the store at MASTER_ADDR=", launch.address, " and MASTER_PORT=", launch.port)),
      timeout_(deadline.timeout()) {
  const AddressList addresses = resolve(launch.address, launch.port);
  for (int error = 0; socket_.get() < 0; deadline.pause()) {
    if (deadline.hasPassed()) {
      throw Error(ErrorCode::timeout,
                  concat("timed out after ", timeout_.count(), " ms waiting for ", where_,
                         error != 0 ? ": " + std::generic_category().message(error) : ""),
                  launch.launcherHasStore ? Error::kNoRank : 0);
    }
    for (const addrinfo* at = addresses.get(); at != nullptr && socket_.get() < 0;
         at = at->ai_next) {
      error = connectTo(*at, deadline, socket_);
    }
  }
  write(encode(Query::validate, kStoreMagic));
}

std::string StoreClient::ownAddress() const {
  const SocketAddress own(socket_.get(), getsockname);
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&own.address), own.length, text.data(), text.size(),
              nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

void StoreClient::set(const std::string& key, std::string_view value) {
  write(encode(Query::set, key, value));
}

std::optional<std::string> StoreClient::find(const std::string& key) {
  write(encode(Query::check, uint64_t{1}, key));
  if (read<uint8_t>() != 0) {
    return std::nullopt;
  }
  write(encode(Query::get, key));
  const auto bytes = read<uint64_t>();
  if (bytes > kMostStoredBytes) {
    throw Error(ErrorCode::system, concat(where_, " gave an impossible answer"));
  }
  std::string value(bytes, 0);
  read(value.data(), value.size());
  return value;
}

int64_t StoreClient::add(const std::string& key, int64_t amount) {
  write(encode(Query::add, key, amount));
  return read<int64_t>();
}

template <typename Move>
size_t StoreClient::transfer(short event, Move move) {
  if (!awaitSocket(socket_.get(), event, Deadline(timeout_))) {
    throw Error(ErrorCode::timeout,
                concat("timed out after ", timeout_.count(), " ms waiting for ", where_));
  }
  const ssize_t moved = move();
  if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR)) {
    throw Error(ErrorCode::remote, concat("lost the connection to ", where_));
  }
  return static_cast<size_t>(std::max<ssize_t>(moved, 0));
}

void StoreClient::write(std::string_view bytes) {
  while (!bytes.empty()) {
    bytes.remove_prefix(transfer(
        POLLOUT, [&] { return send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }));
  }
}

void StoreClient::read(void* to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    done += transfer(POLLIN, [&] {
      return recv(socket_.get(), static_cast<char*>(to) + done, bytes - done, 0);
    });
  }
}

}  // namespace allfold::detail
