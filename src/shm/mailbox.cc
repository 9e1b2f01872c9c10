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

// A stamp has only 32 bits of its number, so that of an entry which is left alone for long would
// come to look new again.
void Mailbox::refreshStamps(uint64_t number) {
  const uint64_t longAgo = Entry::stampOf(number - kRefreshEvery);
  const auto refresh = [&](Entry& entry) {
    // Relaxed: it is still older than any that a peer waits for.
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

// Each poll takes the reader's counter out of its cache, which slows a reader of small entries to
// half its speed. A pause of a microsecond or two lets it finish many for each poll.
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
