#include "gloo/notices.h"

#include <atomic>

#include "base/bytes.h"

namespace allfold::detail {
namespace {

// Relaxed: Gloo's thread writes the word, and it guards no data.
int32_t readWord(int32_t& word) {
  return std::atomic_ref(word).load(std::memory_order_relaxed);
}

}  // namespace

void Notices::add(int peer, std::shared_ptr<Connection> connection) {
  std::list<Endpoint> added;
  Endpoint& endpoint = added.emplace_back(Endpoint{peer, std::move(connection)});
  endpoint.out = endpoint.connection->pair().createSendBuffer(kDataSlot, &own_, sizeof(own_));
  endpoint.in = endpoint.connection->pair().createRecvBuffer(kDataSlot, &endpoint.heard,
                                                             sizeof(endpoint.heard));
  const std::scoped_lock lock(mutex_);
  endpoints_.splice(endpoints_.end(), added);
}

bool Notices::watches(int peer) const {
  return find([&](const Endpoint& endpoint) { return endpoint.peer == peer; }) != nullptr;
}

void Notices::send(int32_t Notice::* word, int32_t value) noexcept {
  const std::scoped_lock lock(mutex_);
  if (own_.*word != 0) {
    return;
  }
  own_.*word = value;
  const size_t offset = addressOf(&(own_.*word)) - addressOf(&own_);
  for (const Endpoint& endpoint : endpoints_) {
    try {
      withoutSigpipe(FailedWrite::mayPass,
                     [&] { endpoint.out->send(offset, sizeof(value), offset); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that peer has gone.
    }
  }
}

int Notices::culprit() const noexcept {
  const Endpoint* endpoint =
      find([](const Endpoint& each) { return readWord(each.heard.culprit) != 0; });
  return endpoint != nullptr ? readWord(endpoint->heard.culprit) - 1 : Error::kNoRank;
}

bool Notices::hasTimedOut(int peer) const noexcept {
  return find([&](const Endpoint& endpoint) {
           return endpoint.peer == peer && readWord(endpoint.heard.timedOut) != 0;
         }) != nullptr;
}

int Notices::knownLoss() const noexcept {
  const Endpoint* dead = find(
      [](const Endpoint& each) { return each.isClosed() && readWord(each.heard.leaving) == 0; });
  if (const int blamed = culprit(); blamed != Error::kNoRank) {
    return blamed;
  }
  if (const Endpoint* endpoint =
          find([](const Endpoint& each) { return readWord(each.heard.lost) != 0; })) {
    return readWord(endpoint->heard.lost) - 1;
  }
  return dead != nullptr ? dead->peer : Error::kNoRank;
}

int Notices::firstLost() const noexcept {
  const Endpoint* closed = find([](const Endpoint& each) { return each.isClosed(); });
  const int known = knownLoss();
  return known == Error::kNoRank && closed != nullptr ? closed->peer : known;
}

// A peer that has timed out may take a while to find the culprit. Meanwhile this rank answers with
// a timeout notice of its own, so that the peer sees that it is alive.
int Notices::awaitCulprit(int peer) noexcept {
  constexpr int kLooks = 2000;
  const Endpoint* endpoint = find([&](const Endpoint& each) { return each.peer == peer; });
  for (int look = 0;
       look < kLooks && endpoint != nullptr && endpoint->connection->socket() != nullptr &&
       !endpoint->isClosed() && culprit() == Error::kNoRank;
       ++look) {
    if (hasTimedOut(peer)) {
      sendTimeout();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const int reported = culprit();
  return reported != Error::kNoRank ? reported : peer;
}

void Notices::leave() noexcept {
  send(&Notice::leaving, 1);
  const std::scoped_lock lock(mutex_);
  for (const Endpoint& endpoint : endpoints_) {
    endpoint.connection->close();
  }
}

}  // namespace allfold::detail
