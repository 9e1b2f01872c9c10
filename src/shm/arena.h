// A process's share of its host's memory. It lends a mailbox to each communicator and staging
// memory to each large call, and has the heap of the program's shared buffers.
//
// Only the owner decides what becomes of its memory, so no lock is shared between processes. It
// uses memory again only when it has seen that no other rank can still read or write it. A rank
// that is stopped, and may yet go on with an old call, therefore harms no other communicator.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "base/network.h"
#include "base/pool.h"
#include "shm/heap.h"
#include "shm/layout.h"

namespace allfold::detail {

/// A rank of a communicator, as the others on its host see it.
struct Member {
  MailboxMemory* mailbox;
  uint32_t lease;
  uint32_t place;  // Of its process, in the file.

  /// Acquire: all that the member did with the communicator comes before.
  bool hasLeft() const { return mailbox->status.lease.load(std::memory_order_acquire) != lease; }
};

/// One of this process's mailboxes, and the communicator that has it or had it last.
struct OwnMailbox {
  uint64_t offset;
  MailboxMemory* memory;
  uint32_t lease = 0;
  std::vector<Member> members{};  // Empty until they are known.
  size_t entriesUsed = MailboxMemory::kEntries;
  bool hasRegions = false;
};

struct StagingBlock {
  uint64_t offset = 0;
  std::byte* data = nullptr;
  size_t committed = 0;

  // The last communicator that had it. A member may use it until it has finished `lastEntry`.
  const OwnMailbox* user = nullptr;
  uint32_t lease = 0;
  uint64_t lastEntry = 0;
};

/// Thread-safe.
class Arena {
 public:
  /// `id` is the same in all processes that share `file`, and so is `fastStringStores`.
  Arena(uint64_t id, Descriptor file, size_t places, size_t own, bool fastStringStores);

  /// A new file for an arena with so many places.
  static Descriptor createFile(size_t places);

  uint64_t id() const { return id_; }
  bool hasFastStringStores() const { return fastStringStores_; }
  ArenaFile& file() { return file_; }
  Heap& heap() { return heap_; }

  /// Lends a block to the communicator whose mailbox is `user`. `last` is the block that the
  /// communicator had before, or null.
  Pool<StagingBlock>::Item& borrowStaging(const OwnMailbox& user, Pool<StagingBlock>::Item* last);

 private:
  friend class MailboxLease;

  /// Moves a mailbox that is ready for a new communicator into `to`.
  void lendMailbox(std::list<OwnMailbox>& to);

  bool isGone(const Member& member) const {
    return member.hasLeft() || !file_.isAlive(member.place);
  }

  uint64_t id_;
  bool fastStringStores_;
  ArenaFile file_;
  Heap heap_;
  Pool<StagingBlock> staging_;
  std::mutex mutex_;               // For the rest, and for every OwnMailbox::lease.
  std::list<OwnMailbox> retired_;  // This rank has left their communicators; others may not have.
  uint64_t nextMailbox_ = 0;       // The rest of the chunk that new ones come from.
  uint64_t chunkEnd_ = 0;
};

/// A buffer from the heap of `arena`, which it keeps alive. Null where Heap::allocate() gives null.
Mapping allocateShared(const std::shared_ptr<Arena>& arena, size_t bytes);

/// This rank's mailbox in one communicator. The rank leaves the communicator when this ends.
class MailboxLease {
 public:
  /// `arena` is null for a rank that shares no memory, and the lease is then empty.
  explicit MailboxLease(std::shared_ptr<Arena> arena);
  MailboxLease(MailboxLease&&) noexcept = default;
  MailboxLease& operator=(MailboxLease&&) = delete;
  ~MailboxLease();

  /// Writes the mailbox's address on `card`, which the ranks of a new communicator exchange.
  void describe(Card& card) const;

  /// `members` are the ranks of the host, and index `cards`.
  void join(std::span<const Card> cards, std::span<const int> members);

  /// After join(): leases a further mailbox, whose memory the caller may use for anything. It is
  /// not reused until all members have left the communicator.
  MailboxLease leaseMore();

  /// Ends the lease of a mailbox that no other rank will use.
  void cancel() noexcept;

  /// Records that this rank leaves because `rank` has failed, for the members that wait for it.
  void blame(int rank) noexcept;

  const std::shared_ptr<Arena>& arena() const { return arena_; }
  OwnMailbox& own() { return own_.front(); }

 private:
  void end() noexcept;

  std::shared_ptr<Arena> arena_;
  std::list<OwnMailbox> own_;  // One at most. It moves between lists without an allocation.
};

}  // namespace allfold::detail
