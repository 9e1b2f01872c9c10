#include "gloo/peer_watch.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <thread>

#include "gloo/tcp_members.h"

namespace allfold::detail {
namespace {

/// 0 if Gloo has closed the descriptor, which it does as soon as it notices.
int64_t millisecondsSilent(const BorrowedSocket& socket) {
  tcp_info info{};
  socklen_t length = sizeof(info);
  getsockopt(socket.fd(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return info.tcpi_last_ack_recv;
}

}  // namespace

PeerWatch::PeerWatch(::gloo::Context& context, std::span<const int> ranks) {
  for (int peer = 0; peer < context.size; ++peer) {
    const auto members = TcpMembers::of(context, peer);
    if (members && (ranks.empty() || std::ranges::count(ranks, peer) > 0)) {
      sockets_.emplace_back(peer, members->socket);
    }
  }
}

// A rank that was busy elsewhere may find several closed. The first has been silent the longest.
int PeerWatch::look() {
  const std::scoped_lock lock(mutex_);
  if (firstLost_ == Error::kNoRank) {
    int64_t longest = -1;
    for (const auto& [peer, socket] : sockets_) {
      if (const int64_t silent = socket.closed() ? millisecondsSilent(socket) : -1;
          silent > longest) {
        longest = silent;
        firstLost_ = peer;
      }
    }
    noticed_ = Clock::now();
  }
  return firstLost_;
}

bool PeerWatch::isClosed(int rank) const {
  return std::ranges::any_of(
      sockets_, [&](const auto& entry) { return entry.first == rank && entry.second.closed(); });
}

Error PeerWatch::explain(const Error& error) {
  const int first = error.code() == ErrorCode::remote ? look() : Error::kNoRank;
  return first == Error::kNoRank || first == error.rank() ? error : lostConnection(first);
}

void PeerWatch::linger() {
  if (sockets_.size() > 1) {
    look();
    std::unique_lock lock(mutex_);
    const auto end = noticed_ + 3 * kInterval;
    lock.unlock();
    std::this_thread::sleep_until(end);
  }
}

void PeerWatch::shutDown(int how) const noexcept {
  for (const auto& [peer, socket] : sockets_) {
    socket.shutDown(how);
  }
}

}  // namespace allfold::detail
