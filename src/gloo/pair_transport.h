// What the two transports over Gloo's pairs share: the queue, and what to do when a rank is lost.
#pragma once

#include <atomic>

#include "base/message_queue.h"
#include "gloo/pairs.h"
#include "gloo/peer_watch.h"

namespace allfold::detail {

class PairTransport : public Transport {
 public:
  int awaited() final { return queue_.awaited(); }
  bool abandon() noexcept final;

 protected:
  explicit PairTransport(const std::shared_ptr<::gloo::Context>& context)
      : Transport(context->rank, context->size),
        context_(context),
        watch_(*context),
        queue_(context->size) {}

  ::gloo::transport::Pair& pair(int peer) const { return *context_->getPair(peer); }
  MessageQueue& queue() { return queue_; }
  PeerWatch& watch() { return watch_; }

  void push(std::span<const Message> sends, std::span<const Message> receives) {
    queue_.push(sends, receives);
    const bool opens = !receives.empty() && receives.front().selfSized;
    opening_.store(opens ? ++openings_ : 0, std::memory_order_relaxed);  // It carries no data.
  }

  bool retire() {
    const bool complete = queue_.retire();
    if (complete) {
      opening_.store(0, std::memory_order_relaxed);  // As in push().
    }
    return complete;
  }

  template <typename Action>
  void talk(int peer, Action action) {
    try {
      talkTo(peer, action);
    } catch (const Error& error) {
      throw watch_.explain(error);
    }
  }

  /// Whether to give up on a call because a rank is lost, though it may not be awaited. One thread
  /// asks, every PeerWatch::kInterval or so.
  bool isHopeless();

  /// Whether Gloo's I/O thread is now sure to leave the buffers alone.
  bool close() noexcept;

  /// The last step before the connections close.
  virtual void signOff() noexcept {}

 private:
  std::shared_ptr<::gloo::Context> context_;
  PeerWatch watch_;
  MessageQueue queue_;
  bool abandoned_ = false;
  uint64_t openings_ = 0;
  std::atomic<uint64_t> opening_{0};  // The number of the call's first exchange, while in one.
  uint64_t doubted_ = 0;
  PeerWatch::Clock::time_point doubtedSince_;
};

}  // namespace allfold::detail
