#include "launch/store_server.h"

#include <allfold/communicator.h>

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "base/signals.h"
#include "base/system_call.h"
#include "launch/store_protocol.h"

namespace allfold::detail {
namespace {

constexpr std::chrono::seconds kTimeToFinish{1};
constexpr int kPollMilliseconds = 10;

/// Takes a request's arguments from the bytes that have arrived so far.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool isComplete() const { return isComplete_; }
  size_t bytesLeft() const { return rest_.size(); }

  template <typename T>
  T number() {
    T value{};
    take(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

  std::string_view text() { return take(number<uint64_t>()); }

 private:
  std::string_view take(size_t bytes) {
    isComplete_ = isComplete_ && bytes <= rest_.size();
    const std::string_view taken = rest_.substr(0, isComplete_ ? bytes : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  bool isComplete_ = true;
};

struct Request {
  Query query;
  std::string_view key{};
  std::string_view value{};
  int64_t number = 0;  // The magic number, the amount to add, or the count of keys.
};

Request readRequest(Reader& reader) {
  Request request{reader.number<Query>()};
  if (request.query == Query::validate) {
    request.number = reader.number<uint32_t>();
    return request;
  }
  if (request.query == Query::check) {
    request.number = reader.number<int64_t>();
  }
  request.key = reader.text();
  if (request.query == Query::set) {
    request.value = reader.text();
  } else if (request.query == Query::add) {
    request.number = reader.number<int64_t>();
  }
  return request;
}

// SO_REUSEADDR lets a job start again at once, while the last one's connections are still closing.
Descriptor listenAt(const std::string& address, const std::string& port) {
  const AddressList addresses = resolve(address, port);
  int error = 0;
  for (const addrinfo* at = addresses.get(); at != nullptr && error != EADDRINUSE;
       at = at->ai_next) {
    Descriptor listener(socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    if (listener.get() >= 0 &&
        setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0 &&
        bind(listener.get(), at->ai_addr, at->ai_addrlen) == 0 &&
        listen(listener.get(), Communicator::kMaxRanks) == 0) {
      return listener;
    }
    error = errno;
  }
  throw systemError(
      concat("listen, as rank 0, at MASTER_ADDR=", address, " and MASTER_PORT=", port), error);
}

}  // namespace

StoreServer::StoreServer(const std::string& address, const std::string& port)
    : listener_(listenAt(address, port)), thread_([this] { serve(); }) {}

StoreServer::~StoreServer() {
  isEnding_.store(true);
  thread_.join();
}

// If serving fails, all connections are closed. That reports the failure to every client, including
// rank 0.
void StoreServer::serve() noexcept {
  becomeBackgroundThread();
  try {
    while (!isEnding_.load()) {
      servePolled();
    }
    listener_ = Descriptor();
    const auto deadline = std::chrono::steady_clock::now() + kTimeToFinish;
    while (!clients_.empty() && std::chrono::steady_clock::now() < deadline) {
      servePolled();
    }
  } catch (const std::exception&) {
    listener_ = Descriptor();
  }
  clients_.clear();
}

void StoreServer::servePolled() {
  std::vector<pollfd> polls;
  polls.reserve(clients_.size() + 1);
  for (const Client& client : clients_) {
    polls.push_back(
        {client.socket.get(), static_cast<short>(client.unsent.empty() ? POLLIN : POLLOUT), 0});
  }
  polls.push_back({listener_.get(), POLLIN, 0});
  systemCall("wait for the ranks",
             [&] { return poll(polls.data(), polls.size(), kPollMilliseconds); });
  for (size_t index = clients_.size(); index-- > 0;) {
    if (polls[index].revents != 0 && !talkTo(clients_[index])) {
      std::swap(clients_[index], clients_.back());
      clients_.pop_back();
    }
  }
  if (polls.back().revents != 0) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.get() >= 0) {
      clients_.push_back({std::move(socket)});
    } else if (errno == EMFILE || errno == ENFILE) {
      throw systemError("accept a rank", errno);
    }
  }
}

bool StoreServer::talkTo(Client& client) {
  if (client.unsent.empty()) {
    std::array<char, 16384> bytes;
    const ssize_t count = recv(client.socket.get(), bytes.data(), bytes.size(), 0);
    if (count <= 0) {
      return count < 0 && errno == EAGAIN;
    }
    client.received.append(bytes.data(), static_cast<size_t>(count));
    if (client.received.size() > kMostStoredBytes || !answer(client)) {
      return false;
    }
  }
  const ssize_t sent =
      send(client.socket.get(), client.unsent.data(), client.unsent.size(), MSG_NOSIGNAL);
  client.unsent.erase(0, static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  return sent >= 0 || errno == EAGAIN;
}

bool StoreServer::answer(Client& client) {
  while (!client.received.empty()) {
    Reader reader(client.received);
    const auto [query, key, value, number] = readRequest(reader);
    if ((query == Query::validate) == client.isValidated) {
      return false;
    }
    if (!reader.isComplete()) {
      return true;
    }
    const auto found = values_.find(key);
    if (query == Query::validate && std::cmp_equal(number, kStoreMagic)) {
      client.isValidated = true;
    } else if (query == Query::set) {
      values_[std::string(key)] = value;
    } else if (query == Query::get && found != values_.end()) {
      client.unsent += encode(found->second);
    } else if (query == Query::add && (number == 0 || number == 1)) {
      client.unsent += encode(sums_[std::string(key)] += number);
    } else if (query == Query::check && number == 1) {
      client.unsent += encode(found == values_.end());
    } else {
      return false;
    }
    client.received.erase(0, client.received.size() - reader.bytesLeft());
  }
  return true;
}

}  // namespace allfold::detail
