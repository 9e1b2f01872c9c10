// What the two transports over Gloo's pairs share: the connections, the queue, and what to do when
// a rank is lost.
#pragma once

#include <map>

#include "gloo/message_queue.h"
#include "gloo/notices.h"

namespace allfold::detail {

class PairTransport : public Transport {
 public:
  bool connectsOnDemand() const final { return true; }
  std::string listen(int peer, bool watches) final;
  void connect(std::span<const PeerAddress> peers, const WaitPolicy& policy) final;
  void confirmConnections() final { connectedAt_ = {}; }

  int awaited() final { return queue_.awaited(); }
  int firstLost() final { return notices_.firstLost(); }
  int reportedCulprit() noexcept final { return notices_.culprit(); }
  void progress() override;
  void setTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }
  void interrupt() noexcept final;
  void announceTimeout() noexcept final { notices_.sendTimeout(); }
  bool watches(int peer) noexcept final { return notices_.watches(peer); }
  bool hasAnnouncedTimeout(int peer) noexcept final { return notices_.hasTimedOut(peer); }
  bool abandon(int culprit) noexcept final;

 protected:
  PairTransport(GlooDevice device, int rank, int size)
      : Transport(rank, size), device_(std::move(device)), queue_(size) {}

  /// Makes the buffers of a connection that has just been made.
  virtual void open(int peer, Connection& connection) = 0;

  MessageQueue& queue() { return queue_; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  template <typename Action>
  void talk(int peer, Action action) {
    try {
      talkTo(peer, action);
    } catch (const Error& error) {
      throw explain(error);
    }
  }

  /// The same error, but if it is about a lost connection it blames the rank at fault.
  Error explain(const Error& error);

  /// From any thread: ends the waits on the connections for data.
  void shutDown() noexcept;

  /// Whether Gloo's I/O thread is now sure to leave the buffers alone.
  bool close() noexcept;

 private:
  struct Listener {
    std::shared_ptr<Connection> data;
    std::shared_ptr<Connection> notices;  // Null unless the two ranks watch each other.
  };

  GlooDevice device_;
  std::chrono::milliseconds timeout_{};
  std::map<int, Listener> listeners_;  // These two are by peer.
  std::map<int, std::shared_ptr<Connection>> connections_;
  std::mutex mutex_;  // Changing the connections takes it, and so does any other thread.
  std::atomic<bool> isShutDown_{false};  // Sequentially consistent: it is rarely touched.
  bool abandoned_ = false;
  std::chrono::steady_clock::time_point connectedAt_;  // Of those that are not confirmed.
  Notices notices_;
  MessageQueue queue_;
};

}  // namespace allfold::detail
