#include "gloo/pair_transport.h"

#include <sys/socket.h>

#include "gloo/io_thread.h"
#include "progress/peer_monitor.h"

namespace allfold::detail {
namespace {

// Closing a pair resets its socket, and Gloo ends the peer's process if its I/O thread has not yet
// accepted that socket. So a rank that fails leaves unconfirmed connections open for this long.
constexpr std::chrono::milliseconds kTimeToAccept{200};

}  // namespace

// Returns the addresses of all connections to `peer`, concatenated. They are equally long, so
// connect() can split them again.
std::string PairTransport::listen(int peer, bool watches) {
  if (connections_.contains(peer)) {
    return {};
  }
  const std::vector<GlooDevice>& devices = hosts().devices;
  checkDescriptors(static_cast<int>(devices.size()) + 1);
  Connections own;
  std::string address;
  for (size_t index = 0; index < devices.size() + (watches ? 1 : 0); ++index) {
    own.push_back(
        std::make_shared<Connection>(*devices[index % devices.size()], rank() < peer, timeout_));
    address += own.back()->address();
  }
  offered_[peer] = std::move(own);
  unconfirmedSince_ =
      std::chrono::steady_clock::now();  // The peer may connect, even if this rank fails.
  return address;
}

// Every rank connects to its peers in ascending order, so the blocking connects cannot deadlock.
void PairTransport::connect(std::span<const PeerAddress> peers, const WaitPolicy& policy) {
  if (peers.empty()) {
    return;
  }
  const std::map<int, Connections> listeners = std::exchange(offered_, {});
  const size_t devices = hosts().devices.size();
  try {
    checkDescriptors(static_cast<int>((devices + 1) * peers.size() + devices));
    const auto connectAll = [listeners, addresses = std::vector(peers.begin(), peers.end())] {
      for (const PeerAddress& other : addresses) {
        const Connections& own = listeners.at(other.peer);
        const size_t length = other.address.size() / own.size();
        for (size_t index = 0; index < own.size(); ++index) {
          talkTo(other.peer,
                 [&] { own[index]->connect(other.address.substr(index * length, length)); });
        }
      }
    };
    std::vector<FrequentTicks> ticks;
    for (const GlooDevice& device : hosts().devices) {
      ticks.emplace_back(*device);
    }
    runWatched(connectAll, [&] {
      progress();
      if (policy.check) {
        policy.check(true);
      }
    });
    for (const auto& entry : listeners) {
      const int peer = entry.first;
      const Connections& own = entry.second;
      for (const std::shared_ptr<Connection>& connection : std::span(own).first(devices)) {
        {
          const std::scoped_lock lock(mutex_);
          connections_.emplace(peer, connection);
        }
        talkTo(peer, [&] { open(peer, *connection); });
      }
      if (own.size() > devices) {
        talkTo(peer, [&] { notices_.add(peer, own.back()); });
      }
    }
    unconfirmedSince_ = std::chrono::steady_clock::now();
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

std::unique_ptr<Pipes> PairTransport::makePipes(std::chrono::milliseconds timeout) {
  return makeGlooPipes(team_, notices_, pipeSockets_, timeout);
}

void PairTransport::interrupt(int culprit) noexcept {
  notices_.sendCulprit(culprit);
  shutDown();
  shutDownPipes();
}

void PairTransport::shutDownPipes() noexcept {
  pipeSockets_.shutDown();
  if (team_.listener) {
    team_.listener->borrowed().shutDown(SHUT_RDWR);
  }
}

// A read in Gloo, or a poll(), then sees the end of its stream and returns.
void PairTransport::shutDown() noexcept {
  isShutDown_.store(true);
  const std::scoped_lock lock(mutex_);
  for (const auto& [peer, connection] : connections_) {
    if (const BorrowedSocket* socket = connection->socket()) {
      socket->shutDown(SHUT_RD);
    }
  }
}

// A peer without a connection for notices to this rank learns the culprit from its host's first
// rank. This rank waits before closing, so that the news arrives before the peer sees the close.
bool PairTransport::abandon(int culprit) noexcept {
  notices_.sendCulprit(culprit);
  if (!std::exchange(abandoned_, true) && culprit != rank() && size() > 2) {
    std::this_thread::sleep_for(3 * PeerMonitor::kInterval);
  }
  std::this_thread::sleep_until(unconfirmedSince_ + kTimeToAccept);
  shutDownPipes();
  return close();
}

bool PairTransport::close() noexcept {
  notices_.leave();
  bool closed = true;
  for (const auto& [peer, connection] : connections_) {
    closed = connection->close() && closed;
  }
  return closed;
}

}  // namespace allfold::detail
