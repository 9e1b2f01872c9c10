// What the two transports over Gloo's pairs share: the queue, and what to do when a rank is lost.
#pragma once

#include "gloo/message_queue.h"
#include "gloo/pairs.h"
#include "gloo/peer_watch.h"

namespace allfold::detail {

class PairTransport : public Transport {
 public:
  int awaited() final { return queue_.awaited(); }
  int firstLost() final { return watch_.look(); }
  bool abandon(int culprit) noexcept final;

  std::unique_ptr<Transport> split(const Subgroup& subgroup, const Settings& settings) final {
    return connectSubgroup(*context_, subgroup, settings);
  }

 protected:
  explicit PairTransport(const std::shared_ptr<::gloo::Context>& context)
      : Transport(context->rank, context->size),
        context_(context),
        watch_(*context),
        queue_(context->size) {}

  ::gloo::transport::Pair& pair(int peer) const { return *context_->getPair(peer); }
  MessageQueue& queue() { return queue_; }
  PeerWatch& watch() { return watch_; }

  template <typename Action>
  void talk(int peer, Action action) {
    try {
      talkTo(peer, action);
    } catch (const Error& error) {
      throw watch_.explain(error);
    }
  }

  /// Lets the peers see that this rank has failed.
  void stopSending() noexcept;

  /// Whether Gloo's I/O thread is now sure to leave the buffers alone.
  bool close() noexcept;

  /// The last step before the connections close.
  virtual void signOff() noexcept {}

 private:
  std::shared_ptr<::gloo::Context> context_;
  PeerWatch watch_;
  MessageQueue queue_;
  bool stopped_ = false;
};

}  // namespace allfold::detail
