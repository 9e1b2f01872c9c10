#include "shm/mailbox.h"

namespace allfold::detail {

void Mailbox::beginRegion() {
  if (OwnMailbox& own = group_.ownMailbox(); !own.hasRegions) {
    group_.arena().file().commit(own.offset + offsetof(MailboxMemory, regions),
                                 sizeof(MailboxMemory::regions));
    own.hasRegions = true;
  }
  region_ = nextRegion();
  regionLeft_ = MailboxMemory::kRegionBytes;
}

// Advances the stamps of long unused entries. A stamp holds only 32 bits of its entry's number, so
// an old one would otherwise come to look new when the numbers wrap.
void Mailbox::refreshStamps(uint64_t number) {
  const uint64_t longAgo = Entry::stampOf(number - kRefreshEvery);
  const auto refresh = [&](Entry& entry) {
    // Relaxed: the new stamp is still older than any that a peer waits for.
    if (isBefore(entry.stamp.load(std::memory_order_relaxed), longAgo)) {
      entry.stamp.store(longAgo, std::memory_order_relaxed);
    }
  };
  std::ranges::for_each(own_.ring, refresh);
  std::ranges::for_each(own_.wide, refresh, &WideEntry::entry);
  refreshed_ = number;
}

uint64_t Mailbox::pollFinished() {
  allFinished_ = group_.finished();
  group_.forEachPeer([&](int peer) {
    const uint64_t finished = HostGroup::observe(group_.part(peer).finished.value);
    allFinished_ = isBefore(finished, allFinished_) ? finished : allFinished_;
  });
  return allFinished_;
}

// Each poll takes a reader's `finished` counter out of that reader's cache, which halves the speed
// of a reader of small entries. Pausing a microsecond or two lets it finish many entries per poll.
void Mailbox::awaitFinished(uint64_t number) {
  constexpr int kPauses = 64;
  if (!isBefore(pollFinished(), number)) {
    return;
  }
  for (int pause = 0; pause < kPauses && !group_.oversubscribed(); ++pause) {
    pauseCore();
  }
  group_.forEachPeer(
      [&](int member) { group_.await(member, group_.part(member).finished.value, number); });
  pollFinished();
}

}  // namespace allfold::detail
