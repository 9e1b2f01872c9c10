#include "shm/host_group.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace allfold::detail {

HostGroup::HostGroup(Mapping segment, std::vector<int> ranks, int index, const WaitPolicy& policy,
                     Transport& network)
    : segment_(std::move(segment)),
      ranks_(std::move(ranks)),
      index_(index),
      size_(static_cast<int>(ranks_.size())),
      process_(getpid()),
      policy_(policy),
      network_(network) {}

HostGroup::~HostGroup() {
  if (getpid() == process_) {  // A forked child that exits does not speak for its parent.
    publish(own().left.value, 1);
  }
}

void HostGroup::awaitSlowly(int member, const std::atomic<uint64_t>& counter,
                            uint64_t value) const {
  constexpr unsigned kRestsPerProgress = 16;  // It costs as much as a short wait.
  unsigned rests = 0;
  for (Backoff backoff(policy_, Backoff::kSpinsOnMemory); observe(counter) < value;) {
    if (backoff.spin()) {
      continue;
    }
    if (gone(member) && observe(counter) < value) {
      raiseGone(member);
    }
    const Nanoseconds limit = backoff.rest(rankOf(member));
    if (limit.count() > 0 || ++rests % kRestsPerProgress == 0) {
      progress();
    }
    if (limit.count() > 0) {
      nap(limit, &counter, value);
    }
  }
}

bool HostGroup::gone(int member) const {
  // Acquire: pairs with markFailed(), and so orders the caller's last poll after this.
  return board().failedRank.load(std::memory_order_acquire) != 0 ||
         observe(part(member).left.value) != 0;
}

void HostGroup::raiseGone(int member) const {
  // Relaxed: gone() has synchronised already.
  if (const uint32_t failed = board().failedRank.load(std::memory_order_relaxed); failed != 0) {
    const auto rank = static_cast<int>(failed - 1);
    throw Error(ErrorCode::remote, concat("rank ", rank, " has failed or does not answer"), rank);
  }
  throw Error(ErrorCode::remote, concat("rank ", rankOf(member), " has destroyed its communicator"),
              rankOf(member));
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

void HostGroup::nap(Nanoseconds limit, const std::atomic<uint64_t>* counter, uint64_t value) const {
  const uint32_t rings = board().doorbell.load();
  board().sleepers.fetch_add(1);
  if (counter == nullptr || observe(*counter) < value) {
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
