// How a rank tells others that it has failed, and whom it blames.
//
// A data connection may be full, or in the middle of a message. So the hosts' first ranks that are
// peers in the handshake have a second connection for notices, which Gloo's I/O thread serves. A
// rank that hears of a failure fails too, and passes the notice on. A rank whose connection closes
// without a notice has died.
#pragma once

#include <algorithm>
#include <list>
#include <mutex>

#include "gloo/connection.h"

namespace allfold::detail {

/// Thread-safe.
class Notices {
 public:
  Notices() = default;
  Notices(const Notices&) = delete;
  Notices& operator=(const Notices&) = delete;
  ~Notices() { leave(); }

  void add(int peer, std::shared_ptr<Connection> connection);
  bool watches(int peer) const;

  /// Each of these three notices is sent to all linked peers, and only the first time.
  void sendCulprit(int rank) noexcept { send(&Notice::culprit, rank + 1); }
  void sendLoss(int rank) noexcept { send(&Notice::lost, rank + 1); }
  void sendTimeout() noexcept { send(&Notice::timedOut, 1); }

  /// Says that this rank is destroying its communicator, and closes the connections.
  void leave() noexcept;

  /// A rank that a peer has blamed or named as lost, or a peer that has closed without leave().
  int knownLoss() const noexcept;

  /// The rank that a peer has blamed, or Error::kNoRank.
  int culprit() const noexcept;
  bool hasTimedOut(int peer) const noexcept;

  /// knownLoss(), or else a peer whose connection has closed, or Error::kNoRank. A closed peer is
  /// returned only after all of its notices have been taken into account.
  int firstLost() const noexcept;

  /// Returns the rank at fault after `peer` has closed its data connection. Waits a while for the
  /// peer's notice, unless the connection for notices has closed too.
  int awaitCulprit(int peer) noexcept;

 private:
  /// Each field is sent separately, and is 0 until then.
  struct Notice {
    int32_t culprit = 0;  // `culprit` and `lost` hold a rank plus one.
    int32_t lost = 0;
    int32_t timedOut = 0;
    int32_t leaving = 0;
  };

  struct Endpoint {
    int peer;
    std::shared_ptr<Connection> connection;
    mutable Notice heard{};
    GlooBuffer in{};
    GlooBuffer out{};

    bool isClosed() const {
      return connection->socket() != nullptr && connection->socket()->closedHere();
    }
  };

  void send(int32_t Notice::* word, int32_t value) noexcept;

  template <typename Condition>
  const Endpoint* find(Condition condition) const {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(endpoints_, condition);
    return found != endpoints_.end() ? &*found : nullptr;
  }

  mutable std::mutex mutex_;
  Notice own_;
  std::list<Endpoint> endpoints_;
};

}  // namespace allfold::detail
