// What the two transports over Gloo's pairs share: the connections, the queue, and what to do when
// a rank is lost.
#pragma once

#include <map>

#include "gloo/message_queue.h"
#include "gloo/notices.h"
#include "gloo/pipes.h"

namespace allfold::detail {

class PairTransport : public Transport {
 public:
  bool connectsOnDemand() const final { return true; }
  std::string listen(int peer, bool watches) final;
  void connect(std::span<const PeerAddress> peers, const WaitPolicy& policy) final;
  void confirmConnections() final { unconfirmedSince_ = {}; }

  bool isEncrypted() const final { return hosts().isEncrypted; }
  bool hasPipes() const final { return team_.listener != nullptr; }
  std::unique_ptr<Pipes> makePipes(std::chrono::milliseconds timeout) final;

  int awaited() final { return queue_.awaited(); }
  int firstLost() final { return notices_.firstLost(); }
  int knownLoss() noexcept final { return notices_.knownLoss(); }
  void passOnLoss(int rank) noexcept final { notices_.sendLoss(rank); }
  int reportedCulprit() noexcept final { return notices_.culprit(); }
  void progress() override;
  void setTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }
  void interrupt(int culprit) noexcept final;
  void announceTimeout() noexcept final { notices_.sendTimeout(); }
  bool watches(int peer) noexcept final { return notices_.watches(peer); }
  bool hasAnnouncedTimeout(int peer) noexcept final { return notices_.hasTimedOut(peer); }
  bool abandon(int culprit) noexcept final;

 protected:
  explicit PairTransport(GlooTeam team)
      : Transport(team.rank, static_cast<int>(team.members.size())),
        team_(std::move(team)),
        queue_(size()) {}

  const GlooHosts& hosts() const { return *team_.hosts; }

  /// Creates the Gloo buffers of a new data connection. It is called once for each peer and device.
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

  /// Returns `error`, or for a lost connection an error that blames the rank that the peer blames.
  Error explain(const Error& error);

  /// From any thread: ends the waits on the connections for data.
  void shutDown() noexcept;

  /// Closes all pairs. Returns true if Gloo's I/O thread is sure not to touch the buffers again.
  bool close() noexcept;

 private:
  using Connections = std::vector<std::shared_ptr<Connection>>;

  /// Lets the peers of sends and receives know that this rank has failed.
  void shutDownPipes() noexcept;

  GlooTeam team_;
  std::chrono::milliseconds timeout_{};
  // By peer: the connections between listen() and connect(). There is one for each device, and one
  // more for notices if the two ranks watch each other.
  std::map<int, Connections> offered_;
  std::multimap<int, std::shared_ptr<Connection>> connections_;  // For data, by peer.
  PipeSockets pipeSockets_;
  std::mutex mutex_;  // Held to change connections_, and to read it from another thread.
  std::atomic<bool> isShutDown_{false};  // Sequentially consistent: it is rarely touched.
  bool abandoned_ = false;

  /// When the newest unconfirmed connection was offered or made.
  std::chrono::steady_clock::time_point unconfirmedSince_;

  Notices notices_;
  MessageQueue queue_;
};

/// Drives TCP pairs from the calling thread.
std::unique_ptr<Transport> makeSyncTransport(GlooTeam team);

/// Uses only what every Gloo transport with bound buffers has, ibverbs among them.
std::unique_ptr<Transport> makeStagedTransport(GlooTeam team);

}  // namespace allfold::detail
