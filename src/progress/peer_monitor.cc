#include "progress/peer_monitor.h"

#include <utility>

#include "base/errors.h"
#include "shm/host_group.h"

namespace allfold::detail {

void PeerMonitor::check(Transport& network) {
  if (host_ != nullptr) {
    host_->beat();
    host_->throwIfFailed();  // The network may not notice a failure on this host.
  }
  const auto now = Clock::now();
  if (now < nextCheck_) {
    return;
  }
  nextCheck_ = now + kInterval;
  if (host_ != nullptr) {
    host_->checkMembers();
  }
  if (const int lost = firstLost(network); isFatal(lost)) {
    throw lostConnection(lost);
  }
}

int PeerMonitor::checkFromOutside(Transport& network) {
  int culprit = network.reportedCulprit();
  if (host_ != nullptr) {
    host_->beat();
    culprit = culprit != Error::kNoRank ? culprit : host_->culprit();
  }
  const int lost = firstLost(network);
  return culprit == Error::kNoRank && isFatal(lost) ? lost : culprit;
}

int PeerMonitor::firstLost(Transport& network) const {
  const int noted = host_ != nullptr ? host_->notedLoss() : Error::kNoRank;
  return noted != Error::kNoRank ? noted : network.firstLost();
}

// A closed connection is fatal only once a handshake has stalled on it for a second. A healthy rank
// may finish its last call and exit while others are still in that call, but then all ranks have
// entered it, and the handshake ends soon. After the handshake no check is needed: every rank is
// active, so the one that needs the lost rank fails, and its failure spreads.
bool PeerMonitor::isFatal(int lost) {
  // Relaxed: the number guards no data.
  const uint64_t handshake = handshake_.load(std::memory_order_relaxed);
  if (lost == Error::kNoRank || handshake == 0) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  const auto now = Clock::now();
  if (std::exchange(doubted_, handshake) != handshake) {
    doubtedSince_ = now;
  }
  return now - doubtedSince_ > std::chrono::seconds(1);
}

}  // namespace allfold::detail
