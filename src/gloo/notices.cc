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
  std::list<Link> added;
  Link& link = added.emplace_back(Link{peer, std::move(connection)});
  link.out = link.connection->pair().createSendBuffer(kDataSlot, &own_, sizeof(own_));
  link.in = link.connection->pair().createRecvBuffer(kDataSlot, &link.heard, sizeof(link.heard));
  const std::scoped_lock lock(mutex_);
  links_.splice(links_.end(), added);
}

bool Notices::watches(int peer) const {
  return find([&](const Link& link) { return link.peer == peer; }) != nullptr;
}

void Notices::send(int32_t Notice::* word, int32_t value) noexcept {
  const std::scoped_lock lock(mutex_);
  if (own_.*word != 0) {
    return;
  }
  own_.*word = value;
  const size_t offset = addressOf(&(own_.*word)) - addressOf(&own_);
  for (const Link& link : links_) {
    try {
      withoutSigpipe(FailedWrite::mayPass, [&] { link.out->send(offset, sizeof(value), offset); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that peer has gone.
    }
  }
}

int Notices::culprit() const noexcept {
  const Link* link = find([](const Link& each) { return readWord(each.heard.culprit) != 0; });
  return link != nullptr ? readWord(link->heard.culprit) - 1 : Error::kNoRank;
}

bool Notices::hasTimedOut(int peer) const noexcept {
  return find([&](const Link& link) {
           return link.peer == peer && readWord(link.heard.timedOut) != 0;
         }) != nullptr;
}

int Notices::knownLoss() const noexcept {
  const Link* dead =
      find([](const Link& each) { return each.isClosed() && readWord(each.heard.leaving) == 0; });
  if (const int blamed = culprit(); blamed != Error::kNoRank) {
    return blamed;
  }
  if (const Link* link = find([](const Link& each) { return readWord(each.heard.lost) != 0; })) {
    return readWord(link->heard.lost) - 1;
  }
  return dead != nullptr ? dead->peer : Error::kNoRank;
}

int Notices::firstLost() const noexcept {
  const Link* closed = find([](const Link& each) { return each.isClosed(); });
  const int known = knownLoss();
  return known == Error::kNoRank && closed != nullptr ? closed->peer : known;
}

// A peer that has timed out may take a while to find the culprit. Meanwhile this rank answers with
// a timeout notice of its own, so that the peer sees that it is alive.
int Notices::awaitCulprit(int peer) noexcept {
  constexpr int kLooks = 2000;
  const Link* link = find([&](const Link& each) { return each.peer == peer; });
  for (int look = 0; look < kLooks && link != nullptr && link->connection->socket() != nullptr &&
                     !link->isClosed() && culprit() == Error::kNoRank;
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
  for (const Link& link : links_) {
    link.connection->close();
  }
}

}  // namespace allfold::detail
