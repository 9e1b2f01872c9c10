#pragma once

#include <gloo/context.h>
#include <gloo/transport/tcp/pair.h>

namespace allfold::detail {

using TcpPair = ::gloo::transport::tcp::Pair;

/// Null for this rank itself, and on another transport.
inline TcpPair* tcpPairOf(::gloo::Context& context, int peer) {
  return peer == context.rank ? nullptr : dynamic_cast<TcpPair*>(context.getPair(peer).get());
}

/// Gloo shows these two members to subclasses only. This one is never constructed.
struct TcpMembers : TcpPair {
  static int socketOf(::gloo::transport::Pair& pair) {
    return static_cast<TcpPair&>(pair).*(&TcpMembers::fd_);
  }

  /// Gloo fits the socket's send buffer to each bound message that is longer than this.
  static size_t& longestSentBy(::gloo::transport::Pair& pair) {
    return static_cast<TcpPair&>(pair).*(&TcpMembers::sendBufferSize_);
  }
};

}  // namespace allfold::detail
