#include "shm/eager_ring.h"

namespace allfold::detail {

EagerRing::EagerRing(HostGroup& group)
    : group_(group), own_(group.own().eager), allFinished_(group.finishedCalls()) {
  lastInRegion_.fill(allFinished_);
  group.populateRing();
}

uint64_t EagerRing::pollFinished() {
  allFinished_ = group_.finishedCalls();
  group_.forEachPeer([&](int peer) {
    const uint64_t finished = HostGroup::observe(group_.part(peer).finished.value);
    allFinished_ = isBefore(finished, allFinished_) ? finished : allFinished_;
  });
  return allFinished_;
}

void EagerRing::awaitFinished(uint64_t call) {
  group_.forEachPeer([&](int peer) { group_.await(peer, group_.part(peer).finished.value, call); });
  pollFinished();
}

void EagerRing::awaitPost(int member, uint64_t call) const {
  const bool guesses =
      guesses_[static_cast<size_t>(member) % kGuesses].bytes > 0 && !group_.oversubscribed();
  for (int poll = 0; guesses && poll < Backoff::kSpinsOnMemory && !hasPosted(member, call);
       ++poll) {
    pauseCore();
    fetchGuess(member);
  }
  group_.await(member, entryOf(member, call).call, call - kFirstCount);
}

}  // namespace allfold::detail
