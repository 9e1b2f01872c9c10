// The members of Gloo's TCP pairs and buffers that it shows to subclasses only. Their places come
// from Gloo's headers, and a library that was built from other ones may keep something else there.
// So they are checked before they are used.
#pragma once

#include <gloo/context.h>
#include <gloo/transport/buffer.h>
#include <gloo/transport/tcp/pair.h>

#include <cstddef>
#include <optional>

namespace allfold::detail {

using TcpPair = ::gloo::transport::tcp::Pair;

struct TcpMembers {
  /// Nothing unless it is a connected TCP pair whose members hold what they should.
  static std::optional<TcpMembers> of(::gloo::transport::Pair* any);

  /// The same for the pair to `peer`. This rank itself has none.
  static std::optional<TcpMembers> of(::gloo::Context& context, int peer) {
    return of(peer == context.rank ? nullptr : context.getPair(peer).get());
  }

  int socket;  // -1 once Gloo has closed it.

  /// Gloo fits the socket's send buffer to each bound message that is longer than this.
  size_t* longestSent;
};

/// Whether aimBuffer() works on the buffers of this pair. It uses `slot` for a moment.
bool canAimBuffers(::gloo::transport::Pair& pair, int slot);

/// Points a bound buffer at other memory.
void aimBuffer(::gloo::transport::Buffer& buffer, void* data, size_t bytes);

}  // namespace allfold::detail
