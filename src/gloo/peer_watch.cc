#include "gloo/peer_watch.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <thread>

#include "base/errors.h"
#include "gloo/tcp_members.h"

namespace allfold::detail {
namespace {

/// The time since the socket's last ACK. It is 0 if Gloo has closed the descriptor, which Gloo does
/// as soon as it notices the loss.
int64_t millisecondsSilent(const BorrowedSocket& socket) {
  tcp_info info{};
  socklen_t length = sizeof(info);
  getsockopt(socket.fd(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return info.tcpi_last_ack_recv;
}

}  // namespace

PeerWatch::PeerWatch(::gloo::Context& context) {
  for (int peer = 0; peer < context.size; ++peer) {
    if (const auto members = TcpMembers::of(context, peer)) {
      sockets_.emplace_back(peer, members->socket);
    }
  }
}

// A rank that was busy elsewhere may find several sockets closed. The one that has been silent the
// longest closed first.
int PeerWatch::look() {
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

Error PeerWatch::explain(const Error& error) {
  const int first = error.code() == ErrorCode::remote ? look() : Error::kNoRank;
  return first == Error::kNoRank || first == error.rank() ? error : lostConnection(first);
}

void PeerWatch::linger() {
  if (sockets_.size() > 1) {
    look();
    std::this_thread::sleep_until(noticed_ + 3 * kInterval);
  }
}

}  // namespace allfold::detail
