#include "shm/host_group.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace allfold::detail {

HostGroup::HostGroup(AttendedSegment segment, std::vector<int> ranks, std::span<const size_t> parts,
                     int index, const WaitPolicy& policy, Transport& network)
    : segment_(std::move(segment)),
      ranks_(std::move(ranks)),
      index_(index),
      size_(static_cast<int>(ranks_.size())),
      policy_(policy),
      network_(network) {
  for (const size_t part : parts) {
    parts_.push_back(&hostPartOf(segment_.data(), part));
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
    const Nanoseconds limit = backoff.rest(rankOf(member), sharesCore(member));
    if (limit.count() > 0 || ++rests % kRestsPerProgress == 0) {
      progress();
    }
    if (limit.count() > 0) {
      nap(limit, [&] { return !isBefore(observe(counter), value); });
    }
  }
}

bool HostGroup::sharesCore(int member) const {
  return part(member).core.value.load(std::memory_order_relaxed) == noteCore();  // Only a hint.
}

bool HostGroup::gone(int member) const {
  // Acquire: pairs with markFailed(), and so orders the caller's last poll after this.
  return board().failedRank.load(std::memory_order_acquire) != 0 ||
         observe(part(member).left.value) != kPresent;
}

void HostGroup::throwIfFailed() const {
  // Relaxed: it guards no data.
  if (const uint32_t failed = board().failedRank.load(std::memory_order_relaxed); failed != 0) {
    throw failureOf(static_cast<int>(failed - 1));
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
        static_cast<size_t>(reinterpret_cast<std::byte*>(&part(peer)) - segment_.data()) /
        kHostPartBytes;
    // In this order, since a rank that leaves in good health says so before it drops its lock.
    if (!segment_.isAttended(place) && observe(left) == kPresent) {
      publish(left, kDied);
    }
    if (observe(left) != kPresent && !isBefore(finished_, observe(part(peer).finished.value))) {
      raiseGone(peer);
    }
  });
}

void HostGroup::markFailed(int rank) const noexcept {
  uint32_t none = 0;  // The first failure is the cause of the rest.
  // Release: see gone().
  board().failedRank.compare_exchange_strong(none, static_cast<uint32_t>(rank) + 1,
                                             std::memory_order_release, std::memory_order_relaxed);
  wake();
}

// The doorbell and the count of sleepers carry no data. They are sequentially consistent because
// that makes a missed wake-up rare, and costs nothing beside the system call.

uint32_t HostGroup::announceNap() const {
  if (const auto now = std::chrono::steady_clock::now(); now >= nextCheck_) {
    nextCheck_ = now + std::chrono::milliseconds(50);
    checkMembers();
  }
  const uint32_t rings = board().doorbell.load();
  board().sleepers.fetch_add(1);
  return rings;
}

void HostGroup::takeNap(uint32_t rings, Nanoseconds limit) const {
  if (limit.count() > 0) {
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
