#include "gloo/pair_transport.h"

namespace allfold::detail {

bool PairTransport::abandon() noexcept {
  if (!std::exchange(abandoned_, true)) {
    watch_.linger();
    signOff();
  }
  return close();
}

bool PairTransport::close() noexcept {
  opening_.store(0, std::memory_order_relaxed);  // It carries no data.
  return closeConnections(*context_);
}

// A rank may finish its last call and exit while others are still in it. But then all have entered
// that call, and its first exchange is as good as over. After the first exchange every rank is
// active, so the one that needs the lost rank fails, and its failure spreads.
bool PairTransport::isHopeless() {
  const auto now = PeerWatch::Clock::now();
  const uint64_t opening = opening_.load(std::memory_order_relaxed);  // It carries no data.
  if (watch_.look() == Error::kNoRank || opening == 0) {
    return false;
  }
  if (std::exchange(doubted_, opening) != opening) {
    doubtedSince_ = now;
  }
  return now - doubtedSince_ > std::chrono::seconds(1);
}

}  // namespace allfold::detail
