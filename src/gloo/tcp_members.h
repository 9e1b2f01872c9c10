// Access to protected members of Gloo's TCP pairs and buffers. Their offsets come from Gloo's
// headers, and a Gloo library built from other headers may keep something else there. So the values
// are checked before they are used.
#pragma once

#include <gloo/context.h>
#include <gloo/transport/buffer.h>
#include <gloo/transport/tcp/pair.h>

#include <cstddef>
#include <optional>

namespace allfold::detail {

using TcpPair = ::gloo::transport::tcp::Pair;

struct TcpMembers {
  /// Returns nothing unless `any` is a connected TCP pair whose members hold plausible values.
  static std::optional<TcpMembers> of(::gloo::transport::Pair* any);

  /// The members of the context's pair to `peer`. Returns nothing for this rank itself.
  static std::optional<TcpMembers> of(::gloo::Context& context, int peer) {
    return of(peer == context.rank ? nullptr : context.getPair(peer).get());
  }

  int socket;  // -1 once Gloo has closed it.

  /// Gloo fits the socket's send buffer to each bound message that is longer than this.
  size_t* longestSent;
};

/// Whether aimBuffer() works on the buffers of this pair. The test briefly uses `slot`.
bool canAimBuffers(::gloo::transport::Pair& pair, int slot);

/// Points a bound buffer at other memory.
void aimBuffer(::gloo::transport::Buffer& buffer, void* data, size_t bytes);

}  // namespace allfold::detail
