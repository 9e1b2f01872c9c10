// The ranks of a communicator that share a host: how they wait for each other, and notice that one
// has gone.
#pragma once

#include <sched.h>

#include <algorithm>
#include <span>

#include "base/backoff.h"
#include "base/transport.h"
#include "shm/arena.h"

namespace allfold::detail {

class HostGroup {
 public:
  /// MailboxLease::join() must have been called on `lease`. `ranks` are the members' ranks in the
  /// communicator, and `index` is this rank's position among them. Long waits call `network`'s
  /// progress().
  HostGroup(MailboxLease lease, std::span<const int> ranks, int index, const WaitPolicy& policy,
            Transport& network);
  HostGroup(const HostGroup&) = delete;
  HostGroup& operator=(const HostGroup&) = delete;
  ~HostGroup() = default;

  int index() const { return index_; }
  int size() const { return size_; }
  int rankOf(int member) const { return ranks_[static_cast<size_t>(member)]; }
  int memberOf(int rank) const {
    return static_cast<int>(std::ranges::find(ranks_, rank) - ranks_.begin());
  }
  bool oversubscribed() const { return policy_.oversubscribed; }

  Arena& arena() const { return *lease_.arena(); }
  OwnMailbox& ownMailbox() { return lease_.own(); }
  MailboxLease leaseMore() { return lease_.leaseMore(); }
  MailboxMemory& part(int member) const { return *members_[member].mailbox; }
  MailboxMemory& own() const { return own_; }

  /// The address here of a shared buffer of `member`.
  std::byte* resolve(int member, Heap::Handle handle) const {
    return arena().heap().resolve(members_[member].place, handle);
  }

  /// Comes after reading the members' own buffers, and throws if what was read may be wrong. A rank
  /// that gives up marks the group as failed before its program can change the buffer.
  void checkReads() const {
    fenceSharedBuffers();  // Pairs with markFailed().
    throwIfFailed();
  }

  /// Visits the other members, starting after this one, so that they do not all contend for the
  /// same peer.
  template <typename Visit>
  void forEachPeer(Visit visit) const {
    for (int peer = index_ + 1; peer < index_ + size_; ++peer) {
      visit(peer < size_ ? peer : peer - size_);
    }
  }

  /// Stores `value` and wakes any peers that sleep on this rank. `counter` is in this rank's
  /// mailbox.
  void publish(std::atomic<uint64_t>& counter, uint64_t value) const {
    // Release: a peer that sees the value may use the data, or reuse the space, that it stands for.
    counter.store(value, std::memory_order_release);
    // Relaxed, and with no fence after the store: if this misses a peer that is going to sleep, the
    // peer soon wakes by itself.
    if (own_.status.sleepers.load(std::memory_order_relaxed) != 0) {
      wake(own_.status);
    }
  }

  static uint64_t observe(const std::atomic<uint64_t>& counter) {
    return counter.load(std::memory_order_acquire);  // Pairs with publish().
  }

  /// Returns once `member`'s counter has reached `value`.
  void await(int member, const std::atomic<uint64_t>& counter, uint64_t value,
             int spins = Backoff::kSpinsOnMemory) const {
    if (isBefore(observe(counter), value)) {
      awaitSlowly(member, counter, value, spins);
    }
  }

  /// Tells the peers that this rank is done with the call that ends at `entry`, and all earlier
  /// ones.
  void finish(uint64_t entry) {
    // Release: a peer that sees it may reuse its memory, and sees all that the call published.
    own_.finished.value.store(finished_ = entry, std::memory_order_release);
    if (entry % 16 == 0) {
      noteCore();
    }
  }

  uint64_t finished() const { return finished_; }

  /// Shows that this rank is alive and waiting. Relaxed here and in heartbeatOf(): the count guards
  /// no data.
  void beat() const { own_.heartbeat.value.fetch_add(1, std::memory_order_relaxed); }
  uint64_t heartbeatOf(int member) const {
    return part(member).heartbeat.value.load(std::memory_order_relaxed);
  }

  bool hasFinishedThisCall(int member) const {
    return isBefore(observe(own_.finished.value), observe(part(member).finished.value));
  }

  /// Whether `member` has left the communicator, or died.
  bool hasLost(int member) const noexcept {
    return members_[member].hasLeft() || !arena().file().isAlive(members_[member].place);
  }

  /// Returns a rank that has failed, or has died without leaving, or Error::kNoRank. Any thread may
  /// call it. Each member costs a system call, so it checks only `count` members, from `first` on.
  int knownLoss(int first, int count) const noexcept;

  /// Records for this host that `rank`, on any host, is lost. Relaxed here and in notedLoss(): the
  /// number guards no data.
  void noteLoss(int rank) const noexcept {
    part(0).status.lost.store(static_cast<uint32_t>(rank) + 1, std::memory_order_relaxed);
  }
  int notedLoss() const noexcept {
    return static_cast<int>(part(0).status.lost.load(std::memory_order_relaxed)) - 1;
  }

  /// The rank that the first markFailed() of any member blamed, or Error::kNoRank.
  int failedRank() const { return blamedBy(0); }
  void throwIfFailed() const;

  /// Throws if any member has left or died before the end of this call.
  void checkMembers() const;

  /// The rank that throwIfFailed() or checkMembers() would blame, or Error::kNoRank. Any thread may
  /// call it.
  int culprit() const noexcept;

  /// Keeps the memory mapped for ever, because a transport may still use it.
  void leak() const noexcept;

  /// Ends the waits of all members, which then blame `rank`.
  void markFailed(int rank) const noexcept;

 private:
  uint64_t noteCore() const {
    // Relaxed: it is only a hint.
    if (const auto core = static_cast<uint64_t>(sched_getcpu()) + 1; core != core_) {
      own_.core.value.store(core_ = core, std::memory_order_relaxed);
    }
    return core_;
  }

  int blamedBy(int member) const noexcept;

  /// A member that has left or died before the end of this call, or -1.
  int findLostMember() const noexcept;

  /// Whether `member` will never answer, because it has left or the group has failed. All that it
  /// published earlier is then visible, so poll once more before calling raiseGone().
  bool gone(int member) const;
  [[noreturn]] void raiseGone(int member) const;

  /// Sleeps for `limit` at most, or until `member` publishes something.
  void nap(Nanoseconds limit, int member, const std::atomic<uint64_t>& counter,
           uint64_t value) const;

  ALLFOLD_API void awaitSlowly(int member, const std::atomic<uint64_t>& counter, uint64_t value,
                               int spins) const;
  ALLFOLD_API static void wake(Status& status) noexcept;

  MailboxLease lease_;
  std::span<const int> ranks_;
  const Member* members_;
  MailboxMemory& own_;
  int index_;
  int size_;
  uint64_t finished_ = kFirstCount;
  mutable uint64_t core_ = 0;
  const WaitPolicy& policy_;
  Transport& network_;
};

}  // namespace allfold::detail
