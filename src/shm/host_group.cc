#include "shm/host_group.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace allfold::detail {

HostGroup::HostGroup(LockedMapping memory, std::vector<int> ranks, std::span<const size_t> parts,
                     int index, const WaitPolicy& policy, Transport& network)
    : memory_(std::move(memory)),
      ranks_(std::move(ranks)),
      index_(index),
      size_(static_cast<int>(ranks_.size())),
      policy_(policy),
      network_(network) {
  for (const size_t part : parts) {
    parts_.push_back(&hostPartOf(memory_.data(), part));
  }
}

HostGroup::~HostGroup() {
  publish(own().left.value, kDestroyed);
}

void HostGroup::awaitSlowly(int member, const std::atomic<uint64_t>& counter,
                            uint64_t value) const {
  constexpr unsigned kRestsPerProgress = 16;  // It costs as much as a short wait.
  unsigned rests = 0;
  for (Backoff backoff(policy_, Backoff::kSpinsOnMemory); isBefore(observe(counter), value);) {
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
      nap(limit, counter, value);
    }
  }
}

bool HostGroup::gone(int member) const {
  // Acquire: pairs with markFailed(), and so orders the caller's last poll after this.
  return board().failedRank.load(std::memory_order_acquire) != 0 ||
         observe(part(member).left.value) != kPresent;
}

int HostGroup::failedRank() const {
  static_assert(Error::kNoRank == -1);
  // Relaxed: it guards no data.
  return static_cast<int>(board().failedRank.load(std::memory_order_relaxed)) - 1;
}

void HostGroup::throwIfFailed() const {
  if (const int failed = failedRank(); failed != Error::kNoRank) {
    throw failureOf(failed);
  }
}

void HostGroup::raiseGone(int member) const {
  throwIfFailed();
  const bool died = observe(part(member).left.value) == kDied;
  throw Error(
      ErrorCode::remote,
      concat("rank ", rankOf(member), died ? " has died" : " has destroyed its communicator"),
      rankOf(member));
}

// All of them, because the awaited one may be slow for a long time. A rank that finished this call
// before it went is no cause for alarm yet.
void HostGroup::checkMembers() const {
  forEachPeer([&](int peer) {
    std::atomic<uint64_t>& left = part(peer).left.value;
    const auto place =
        static_cast<size_t>(reinterpret_cast<std::byte*>(&part(peer)) - memory_.data()) /
        kHostPartBytes;
    // In this order, since a rank that leaves in good health says so before it drops its lock.
    if (!memory_.isAlive(place) && observe(left) == kPresent) {
      publish(left, kDied);
    }
    if (observe(left) != kPresent && !hasFinishedThisCall(peer)) {
      raiseGone(peer);
    }
  });
}

void HostGroup::populateSlots() const {
  if (!std::exchange(populated_, true)) {
    madvise(&own(), kHostPartBytes, MADV_POPULATE_WRITE);  // An older kernel takes them one by one.
  }
}

void HostGroup::populateRing() const {
  if (!std::exchange(ringPopulated_, true)) {
    constexpr size_t kStart = offsetof(HostPart, eager) / kPageBytes * kPageBytes;
    madvise(reinterpret_cast<std::byte*>(&own()) + kStart, offsetof(HostPart, slots) - kStart,
            MADV_POPULATE_WRITE);
  }
}

void HostGroup::markFailed(int rank) const noexcept {
  board().markFailed(rank);
  wake();
}

// The doorbell and the count of sleepers carry no data. They are sequentially consistent because
// that makes a missed wake-up rare, and costs nothing beside the system call.

void HostGroup::nap(Nanoseconds limit, const std::atomic<uint64_t>& counter, uint64_t value) const {
  const uint32_t rings = board().doorbell.load();
  board().sleepers.fetch_add(1);
  // publish() has no fence, so a store that missed that count may take a moment to arrive.
  for (int poll = 0; poll < 16 && isBefore(observe(counter), value); ++poll) {
    pauseCore();
  }
  if (isBefore(observe(counter), value)) {
    const timespec timeout{0, limit.count()};
    syscall(SYS_futex, &board().doorbell, FUTEX_WAIT, rings, &timeout, nullptr, 0);
  }
  board().sleepers.fetch_sub(1);
}

void HostGroup::wake() const noexcept {
  board().doorbell.fetch_add(1);
  syscall(SYS_futex, &board().doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace allfold::detail
