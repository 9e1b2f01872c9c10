// The context that fromGloo() is given, for as long as the set-up runs on it. It is left as it was
// found, unless the set-up fails.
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

  /// Closes the context, which is the only way to tell the others. They must first have had time to
  /// see the loss of `culprit`, if that is another rank.
  void abandon(int culprit) noexcept;

 private:
  struct Exchange;

  std::shared_ptr<::gloo::Context> context_;
  PeerWatch watch_;
  std::vector<std::pair<size_t*, size_t>> longestSent_;  // TcpMembers', and what they held.
  std::shared_ptr<Exchange> exchange_;                   // A thread that is left behind shares it.
};

void closeConnections(::gloo::Context& context) noexcept;

}  // namespace allfold::detail
