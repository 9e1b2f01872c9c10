// The ranks of one host: their shared memory, and how they wait for each other.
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
  /// `ranks` are the members' numbers in the communicator, `parts` their places in the memory, and
  /// `index` is this one's position. `network` is kept moving during long waits.
  HostGroup(LockedMapping memory, std::vector<int> ranks, std::span<const size_t> parts, int index,
            const WaitPolicy& policy, Transport& network);
  HostGroup(const HostGroup&) = delete;
  HostGroup& operator=(const HostGroup&) = delete;
  ~HostGroup();

  int index() const { return index_; }
  int size() const { return size_; }
  int rankOf(int member) const { return ranks_[static_cast<size_t>(member)]; }
  bool oversubscribed() const { return policy_.oversubscribed; }

  /// The same on all members. Relaxed: it is written before the set-up ends.
  bool hasFastStringStores() const {
    return board().hasFastStringStores.load(std::memory_order_relaxed);
  }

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
    if (finished_ % 16 == 0) {
      noteCore();
    }
  }

  uint64_t finishedCalls() const { return finished_; }

  /// Calls on the eager ring have no handshake. A member that leaves one out, which MPI forbids but
  /// often bears, would go on to pair each of its calls with the others' previous one. So each
  /// entry has a digest of the calls since the last handshake, and this returns it with one more.
  uint16_t addToHistory(uint32_t call) {
    constexpr uint32_t kMultiplier = 40503;  // Odd, so that a difference never goes away.
    return history_ = static_cast<uint16_t>((history_ + call + 1) * kMultiplier);
  }

  /// A handshake pairs the members' calls anew. `missed` is how many more the foremost has made.
  void realign(uint64_t missed) {
    finished_ += missed;
    history_ = 0;
  }

  /// Shows that this rank is alive, and waiting. Relaxed, in both: the count guards no data.
  void beat() const { own().heartbeat.value.fetch_add(1, std::memory_order_relaxed); }
  uint64_t heartbeatOf(int member) const {
    return part(member).heartbeat.value.load(std::memory_order_relaxed);
  }

  bool hasFinishedThisCall(int member) const {
    return isBefore(finished_, observe(part(member).finished.value));
  }

  /// What markFailed() was first given, or Error::kNoRank.
  int failedRank() const;
  void throwIfFailed() const;

  /// Throws if any member has left or died before the end of this call.
  void checkMembers() const;

  /// These take the page faults of this rank's part at once, the first time. Many jobs need
  /// neither.
  void populateSlots() const;
  void populateRing() const;

  void leak() const noexcept { memory_.leak(); }

  /// Ends the waits of all members, which then blame `rank`.
  void markFailed(int rank) const noexcept;

 private:
  uint64_t noteCore() const {
    // Relaxed: it is only a hint.
    if (const auto core = static_cast<uint64_t>(sched_getcpu()) + 1; core != core_) {
      own().core.value.store(core_ = core, std::memory_order_relaxed);
    }
    return core_;
  }

  /// Whether `member` will never answer: it has left, or the group has failed. What it published
  /// before is visible by then, so poll once more before calling raiseGone().
  bool gone(int member) const;
  [[noreturn]] void raiseGone(int member) const;

  /// Sleeps for `limit` at most, or until a member publishes something.
  void nap(Nanoseconds limit, const std::atomic<uint64_t>& counter, uint64_t value) const;

  Board& board() const { return part(0).board; }
  void awaitSlowly(int member, const std::atomic<uint64_t>& counter, uint64_t value) const;
  ALLFOLD_API void wake() const noexcept;

  LockedMapping memory_;
  std::vector<int> ranks_;
  std::vector<HostPart*> parts_;
  int index_;
  int size_;
  uint64_t finished_ = kFirstCount;
  uint16_t history_ = 0;
  mutable uint64_t core_ = 0;
  mutable bool populated_ = false;
  mutable bool ringPopulated_ = false;
  const WaitPolicy& policy_;
  Transport& network_;
};

}  // namespace allfold::detail
