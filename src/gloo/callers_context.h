// Runs the set-up's allgathers on the Gloo context that the caller gave to fromGloo(). The context
// is left as it was found, unless the set-up fails.
#pragma once

#include <gloo/context.h>

#include <memory>
#include <vector>

#include "gloo/peer_watch.h"

namespace allfold::detail {

class CallersContext {
 public:
  explicit CallersContext(const std::shared_ptr<::gloo::Context>& context);
  CallersContext(const CallersContext&) = delete;
  CallersContext& operator=(const CallersContext&) = delete;
  ~CallersContext();

  std::shared_ptr<::gloo::transport::Device> device() const { return context_->getDevice(); }

  /// As Network::allgather(), under the context's own timeout.
  void allgather(void* all, size_t bytes);

  /// Throws if a rank has been lost.
  void check();

  /// Closes the context, which is the only way to tell the other ranks of a failure. If `culprit`
  /// is another rank, it first waits, so that they see that rank's loss before this rank's.
  void abandon(int culprit) noexcept;

 private:
  struct Exchange;

  std::shared_ptr<::gloo::Context> context_;
  PeerWatch watch_;

  /// The address of each pair's TcpMembers::longestSent, and the value to restore.
  std::vector<std::pair<size_t*, size_t>> longestSent_;

  /// Shared with the thread of runWatched(), which may outlive this object.
  std::shared_ptr<Exchange> exchange_;
};

void closeConnections(::gloo::Context& context) noexcept;

}  // namespace allfold::detail
