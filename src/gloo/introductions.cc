#include "gloo/introductions.h"

#include <allfold/communicator.h>

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/system_call.h"

namespace allfold::detail {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct Introduction {
  uint64_t token;  // The receiver's Contact::token.
  int32_t rank;    // The sender's rank and port. The port tells the sender's communicators apart.
  uint32_t port;
  uint64_t length;
  std::array<char, 256> address;
};

// The port lies in the same place in both families.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

sockaddr_in6 withPort(sockaddr_in6 address, uint32_t port) {
  address.sin6_port = htons(static_cast<uint16_t>(port));
  return address;
}

int openSocket(const sockaddr_in6& address) {
  return systemCall("open a socket",
                    [&] { return socket(address.sin6_family, SOCK_STREAM | kSocketFlags, 0); });
}

}  // namespace

std::unique_ptr<OwnSocket> listenForIntroductions(const Contact& own) {
  const sockaddr_in6 address = withPort(own.address, 0);
  auto listener = std::make_unique<OwnSocket>(openSocket(address));
  systemCall("bind a socket", [&] {
    return bind(listener->fd(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  });
  systemCall("listen on a socket", [&] { return listen(listener->fd(), Communicator::kMaxRanks); });
  return listener;
}

uint32_t portOf(const OwnSocket& listener) {
  sockaddr_in6 address{};
  socklen_t length = sizeof(address);
  getsockname(listener.fd(), reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin6_port);
}

void Introductions::readIntroductions() {
  for (int fd = 0; (fd = accept4(listener_.fd(), nullptr, nullptr, kSocketFlags)) >= 0;) {
    unread_.push_back(std::make_unique<OwnSocket>(fd));
  }
  if (errno == EMFILE || errno == ENFILE) {
    throw systemError("accept a connection", errno);
  }
  std::erase_if(unread_, [&](std::unique_ptr<OwnSocket>& socket) { return read(socket); });
}

bool Introductions::read(std::unique_ptr<OwnSocket>& socket) {
  Introduction heard{};
  if (recv(socket->fd(), &heard, sizeof(heard), MSG_PEEK) != sizeof(heard)) {
    return socket->borrowed().closed();
  }
  recv(socket->fd(), &heard, sizeof(heard), 0);
  if (heard.token == contactOf(rank_).token && heard.rank >= 0 &&
      std::cmp_less(heard.rank, members_.size()) && heard.port == cardOf(heard.rank).channel &&
      heard.length <= heard.address.size()) {
    Exchange& exchange = exchanges_[heard.rank];
    exchange.theirAddress.emplace(heard.address.data(), heard.length);
    exchange.in = std::move(socket);
  }
  return true;
}

int Introductions::accept() {
  readIntroductions();
  const auto found =
      std::ranges::find_if(exchanges_, [](const auto& entry) { return !entry.second.out; });
  return found != exchanges_.end() ? found->first : Error::kNoRank;
}

// An introduction is so short that send() on a new socket writes all of it or nothing.
std::optional<std::string> Introductions::exchangeAddress(int peer, const std::string& address) {
  readIntroductions();
  Exchange& exchange = exchanges_[peer];
  if (!exchange.out) {
    const sockaddr_in6 to = withPort(contactOf(peer).address, cardOf(peer).channel);
    const int fd = exchange.out.emplace(openSocket(to)).fd();
    exchange.isRefused = connect(fd, reinterpret_cast<const sockaddr*>(&to), sizeof(to)) != 0 &&
                         errno != EINPROGRESS;
  }
  if (!exchange.isWritten && !exchange.isRefused) {
    Introduction own{contactOf(peer).token, rank_, cardOf(rank_).channel, address.size(), {}};
    address.copy(own.address.data(), own.address.size());
    exchange.isWritten = send(exchange.out->fd(), &own, sizeof(own), MSG_NOSIGNAL) > 0;
    exchange.isRefused = !exchange.isWritten && errno != EAGAIN;
  }
  return exchange.isWritten ? exchange.theirAddress : std::nullopt;
}

bool Introductions::hasClosed(int peer) const {
  const Exchange& exchange = exchanges_.at(peer);
  return exchange.isRefused || (exchange.out && exchange.out->borrowed().closed());
}

void Introductions::end(int peer) {
  exchanges_.erase(peer);
}

}  // namespace allfold::detail
