// The ranks of one host: their segment, and how they wait for each other.
#pragma once

#include <sched.h>

#include <vector>

#include "base/backoff.h"
#include "base/transport.h"
#include "shm/layout.h"
#include "shm/presence.h"

namespace allfold::detail {

class HostGroup {
 public:
  /// `ranks` are the members' numbers in the communicator, `parts` their places in the segment, and
  /// `index` is this one's position. `network` is kept moving during long waits.
  HostGroup(AttendedSegment segment, std::vector<int> ranks, std::span<const size_t> parts,
            int index, const WaitPolicy& policy, Transport& network);
  HostGroup(const HostGroup&) = delete;
  HostGroup& operator=(const HostGroup&) = delete;
  ~HostGroup();

  int index() const { return index_; }
  int size() const { return size_; }
  int rankOf(int member) const { return ranks_[static_cast<size_t>(member)]; }
  bool crowded() const { return policy_.crowded; }

  HostPart& part(int member) const { return *parts_[static_cast<size_t>(member)]; }
  HostPart& own() const { return part(index_); }

  /// Starts after this member, so that the members do not all turn to the same one.
  template <typename Visit>
  void forEachPeer(Visit visit) const {
    for (int peer = index_ + 1; peer < index_ + size_; ++peer) {
      visit(peer < size_ ? peer : peer - size_);
    }
  }

  void publish(std::atomic<uint64_t>& counter, uint64_t value) const {
    // Release: a peer that sees the value may use the data, or reuse the space, that it stands for.
    counter.store(value, std::memory_order_release);
    // Relaxed, and with no fence after the store: a sleeper that this misses wakes soon by itself.
    if (board().sleepers.load(std::memory_order_relaxed) != 0) {
      wake();
    }
  }

  static uint64_t observe(const std::atomic<uint64_t>& counter) {
    return counter.load(std::memory_order_acquire);  // Pairs with publish().
  }

  /// Returns once `member`'s counter has reached `value`.
  void await(int member, const std::atomic<uint64_t>& counter, uint64_t value) const {
    if (isBefore(observe(counter), value)) {
      awaitSlowly(member, counter, value);
    }
  }

  /// After the last step of each call.
  void finishCall() {
    // Release: a peer that reads it after this rank has left then sees all that the call published.
    own().finished.value.store(++finished_, std::memory_order_release);
    noteCore();
  }

  /// Whether `member` last ran on this thread's core, and so may be waiting for it.
  bool sharesCore(int member) const;

  /// Whether `member` will never answer: it has left, or the group has failed. What it published
  /// before is visible by then, so poll once more before calling raiseGone().
  bool gone(int member) const;
  [[noreturn]] void raiseGone(int member) const;

  void throwIfFailed() const;

  /// Sleeps for `limit` at most, or until a member publishes something, unless `isReady` finds that
  /// it has. It throws if any member has left or died before the end of this call.
  template <typename IsReady>
  void nap(Nanoseconds limit, IsReady isReady) const {
    const uint32_t rings = announceNap();
    // publish() has no fence, so a store that missed the announcement may take a moment to arrive.
    bool ready = false;
    for (int poll = 0; poll < kPollsBeforeNap && !ready; ++poll) {
      ready = isReady();
      pauseCore();
    }
    takeNap(rings, ready ? Nanoseconds::zero() : limit);
  }

  /// Keeps the network moving: a peer may be held up by the program's own messages to this rank.
  void progress() const { network_.progress(); }

  /// Ends the waits of all members, which then blame `rank`.
  void markFailed(int rank) const noexcept;

 private:
  static constexpr int kPollsBeforeNap = 16;

  uint64_t noteCore() const {
    // Relaxed: it is only a hint.
    if (const auto core = static_cast<uint64_t>(sched_getcpu() + 1); core != core_) {
      own().core.value.store(core_ = core, std::memory_order_relaxed);
    }
    return core_;
  }

  uint32_t announceNap() const;
  void takeNap(uint32_t rings, Nanoseconds limit) const;
  Board& board() const { return part(0).board; }
  void awaitSlowly(int member, const std::atomic<uint64_t>& counter, uint64_t value) const;
  void wake() const noexcept;
  void checkMembers() const;

  AttendedSegment segment_;
  std::vector<int> ranks_;
  std::vector<HostPart*> parts_;
  int index_;
  int size_;
  uint64_t finished_ = kFirstCount;
  mutable uint64_t core_ = 0;
  mutable std::chrono::steady_clock::time_point nextCheck_;
  const WaitPolicy& policy_;
  Transport& network_;
};

}  // namespace allfold::detail
