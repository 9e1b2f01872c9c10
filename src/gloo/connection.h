// One of Gloo's pairs, in a context of its own, so that a rank can connect to any peer at any time.
#pragma once

#include <gloo/transport/context.h>

#include <optional>

#include "base/fork.h"
#include "gloo/pairs.h"

namespace allfold::detail {

class Connection {
 public:
  /// Exactly one of the two ends sets `isLower`. `timeout` bounds Gloo's own waits on the pair.
  Connection(::gloo::transport::Device& device, bool isLower, std::chrono::milliseconds timeout);

  std::string address() const;

  /// Connects to the other end's address(). This blocks inside Gloo.
  void connect(std::string_view other);

  ::gloo::transport::Pair& pair() const { return *pair_; }

  /// Null before connect(), and on a pair without TcpMembers.
  const BorrowedSocket* socket() const { return socket_ ? &*socket_ : nullptr; }

  /// Closes the pair. Returns true if Gloo's I/O thread is sure not to touch its buffers again.
  bool close() noexcept;

 private:
  std::shared_ptr<::gloo::transport::Context> context_;
  ::gloo::transport::Pair* pair_;
  std::optional<BorrowedSocket> socket_;
};

}  // namespace allfold::detail
