#include "shm/host_group.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "base/errors.h"

namespace allfold::detail {

HostGroup::HostGroup(MailboxLease lease, std::span<const int> ranks, int index,
                     const WaitPolicy& policy, Transport& network)
    : lease_(std::move(lease)),
      ranks_(ranks),
      members_(lease_.own().members.data()),
      own_(*lease_.own().memory),
      index_(index),
      size_(static_cast<int>(ranks.size())),
      policy_(policy),
      network_(network) {}

void HostGroup::awaitSlowly(int member, const std::atomic<uint64_t>& counter, uint64_t value,
                            int spins) const {
  if (policy_.awaitCounter) [[unlikely]] {
    policy_.awaitCounter(counter, value);
  }
  constexpr unsigned kRestsPerProgress = 16;  // It costs as much as a short wait.
  unsigned rests = 0;
  for (Backoff backoff(policy_, spins); isBefore(observe(counter), value);) {
    if (backoff.spin()) {
      continue;
    }
    if (gone(member) && isBefore(observe(counter), value)) {
      raiseGone(member);
    }
    // Relaxed: it is only a hint.
    const bool sharesCore = part(member).core.value.load(std::memory_order_relaxed) == noteCore();
    if (sharesCore && index_ > member && !policy_.oversubscribed) {  // Only one of the two.
      migrateToIdleCore();
    }
    Nanoseconds limit{};
    try {
      limit = backoff.rest(rankOf(member), sharesCore);
    } catch (const Error& error) {
      // A member may have answered, ended the call, and failed in its next.
      if (error.code() != ErrorCode::remote || isBefore(observe(counter), value)) {
        throw;
      }
    }
    // A peer may be held up by messages to this rank, the program's own among them.
    if (limit.count() > 0 || ++rests % kRestsPerProgress == 0) {
      network_.progress();
    }
    if (limit.count() > 0) {
      nap(limit, member, counter, value);
    }
  }
}

bool HostGroup::gone(int member) const {
  return failedRank() != Error::kNoRank || members_[member].hasLeft();
}

int HostGroup::blamedBy(int member) const noexcept {
  static_assert(Error::kNoRank == -1);
  // Acquire: pairs with Status::blame(), and so orders the caller's last poll after this.
  return static_cast<int>(part(member).status.culprit.load(std::memory_order_acquire)) - 1;
}

void HostGroup::throwIfFailed() const {
  if (const int failed = failedRank(); failed != Error::kNoRank) {
    throw failureOf(failed);
  }
}

void HostGroup::raiseGone(int member) const {
  throwIfFailed();
  if (const int blamed = blamedBy(member); blamed != Error::kNoRank) {
    throw failureOf(blamed);
  }
  const char* what = members_[member].hasLeft() ? " has destroyed its communicator" : " has died";
  throw Error(ErrorCode::remote, concat("rank ", rankOf(member), what), rankOf(member));
}

// It looks at all of them, because the awaited one may be slow for a long time. A rank that
// finished this call before it went is no cause for alarm yet.
int HostGroup::findLostMember() const noexcept {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != index_ && hasLost(peer) && !hasFinishedThisCall(peer)) {
      return peer;
    }
  }
  return -1;
}

int HostGroup::knownLoss(int first, int count) const noexcept {
  int lost = notedLoss() != Error::kNoRank ? notedLoss() : failedRank();
  for (int look = 0; look < std::min(count, size_) && lost == Error::kNoRank; ++look) {
    const int peer = (first + look) % size_;
    if (!arena().file().isAlive(members_[peer].place) && !members_[peer].hasLeft()) {
      lost = rankOf(peer);
    }
  }
  return lost;
}

void HostGroup::checkMembers() const {
  if (const int lost = findLostMember(); lost >= 0) {
    raiseGone(lost);
  }
}

int HostGroup::culprit() const noexcept {
  const int lost = findLostMember();
  if (failedRank() != Error::kNoRank || lost < 0) {
    return failedRank();
  }
  return blamedBy(lost) != Error::kNoRank ? blamedBy(lost) : rankOf(lost);
}

void HostGroup::leak() const noexcept {
  using Owner = std::shared_ptr<Arena>;
  alignas(Owner) std::array<std::byte, sizeof(Owner)> neverDestroyed{};
  new (neverDestroyed.data()) Owner(lease_.arena());
}

// The doorbell and the count of sleepers carry no data. They are sequentially consistent because
// that makes a missed wake-up rare, and costs nothing beside the system call.

void HostGroup::markFailed(int rank) const noexcept {
  part(0).status.blame(rank);
  fenceSharedBuffers();  // Pairs with checkReads().
  for (int member = 0; member < size_; ++member) {
    if (Status& status = part(member).status; status.sleepers.load() != 0) {
      wake(status);
    }
  }
}

void HostGroup::nap(Nanoseconds limit, int member, const std::atomic<uint64_t>& counter,
                    uint64_t value) const {
  Status& status = part(member).status;
  const uint32_t rings = status.doorbell.load();
  status.sleepers.fetch_add(1);
  // publish() has no fence, so a store that missed that count may take a moment to arrive.
  for (int poll = 0; poll < 16 && isBefore(observe(counter), value); ++poll) {
    pauseCore();
  }
  if (isBefore(observe(counter), value)) {
    const timespec timeout{0, limit.count()};
    syscall(SYS_futex, &status.doorbell, FUTEX_WAIT, rings, &timeout, nullptr, 0);
  }
  status.sleepers.fetch_sub(1);
}

void HostGroup::wake(Status& status) noexcept {
  status.doorbell.fetch_add(1);
  syscall(SYS_futex, &status.doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace allfold::detail
