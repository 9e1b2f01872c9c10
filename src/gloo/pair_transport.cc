#include "gloo/pair_transport.h"

#include <sys/socket.h>

#include "progress/peer_monitor.h"

namespace allfold::detail {
namespace {

// Closing a pair resets it, and Gloo ends a peer whose I/O thread has not yet accepted it. So a
// rank that fails leaves its unconfirmed connections open for this long.
constexpr std::chrono::milliseconds kTimeToAccept{200};

}  // namespace

// With a connection for notices, the address is two of the same length.
std::string PairTransport::listen(int peer, bool watches) {
  if (connections_.contains(peer)) {
    return {};
  }
  checkDescriptors(2);
  Listener& listener = listeners_[peer];
  listener.data = std::make_shared<Connection>(*device_, rank() < peer, timeout_);
  if (!watches) {
    return listener.data->address();
  }
  listener.notices = std::make_shared<Connection>(*device_, rank() < peer, timeout_);
  return listener.data->address() + listener.notices->address();
}

// Every rank takes its peers in the order of their numbers, so none waits for another in a circle.
void PairTransport::connect(std::span<const PeerAddress> peers, const WaitPolicy& policy) {
  if (peers.empty()) {
    return;
  }
  const std::map<int, Listener> listeners = std::exchange(listeners_, {});
  checkDescriptors(2 * static_cast<int>(peers.size()));
  const auto connectAll = [listeners, addresses = std::vector(peers.begin(), peers.end())] {
    for (const PeerAddress& other : addresses) {
      const Listener& own = listeners.at(other.peer);
      const size_t length = other.address.size() / (own.notices ? 2 : 1);
      talkTo(other.peer, [&] {
        own.data->connect(other.address.substr(0, length));
        if (own.notices) {
          own.notices->connect(other.address.substr(length));
        }
      });
    }
  };
  try {
    runWatched(connectAll, [&] {
      progress();
      if (policy.check) {
        policy.check(true);
      }
    });
    for (const auto& entry : listeners) {
      const int peer = entry.first;
      const Listener& own = entry.second;
      {
        const std::scoped_lock lock(mutex_);
        connections_[peer] = own.data;
      }
      talkTo(peer, [&] {
        open(peer, *own.data);
        if (own.notices) {
          notices_.add(peer, own.notices);
        }
      });
    }
    connectedAt_ = std::chrono::steady_clock::now();
  } catch (...) {
    std::this_thread::sleep_for(kTimeToAccept);
    throw;
  }
}

void PairTransport::progress() {
  if (const int culprit = notices_.culprit(); culprit != Error::kNoRank) {
    throw failureOf(culprit);
  }
}

Error PairTransport::explain(const Error& error) {
  if (error.code() != ErrorCode::remote || isShutDown_.load()) {
    return error;
  }
  const int culprit = notices_.awaitCulprit(error.rank());
  return culprit == error.rank() ? error : failureOf(culprit);
}

void PairTransport::interrupt() noexcept {
  notices_.sendCulprit(rank());
  shutDown();
}

// Gloo, or poll(), then finds the end of each stream.
void PairTransport::shutDown() noexcept {
  isShutDown_.store(true);
  const std::scoped_lock lock(mutex_);
  for (const auto& [peer, connection] : connections_) {
    if (const BorrowedSocket* socket = connection->socket()) {
      socket->shutDown(SHUT_RD);
    }
  }
}

// A peer that only exchanges data with this rank hears of the culprit from its host's first rank.
// That must come before it sees this rank's connection close.
bool PairTransport::abandon(int culprit) noexcept {
  notices_.sendCulprit(culprit);
  if (!std::exchange(abandoned_, true) && culprit != rank() && size() > 2) {
    std::this_thread::sleep_for(3 * PeerMonitor::kInterval);
  }
  std::this_thread::sleep_until(connectedAt_ + kTimeToAccept);
  return close();
}

bool PairTransport::close() noexcept {
  notices_.close();
  bool closed = true;
  for (const auto& [peer, connection] : connections_) {
    closed = connection->close() && closed;
  }
  return closed;
}

}  // namespace allfold::detail
