// A process's share of its host's memory. It lends a mailbox to each communicator, and staging
// memory to each large call.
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
#include "shm/arena_file.h"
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

  /// For the communicator that has `user`. `last` is the block that it had before, or null.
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
  Pool<StagingBlock> staging_;
  std::mutex mutex_;               // For the rest, and for every OwnMailbox::lease.
  std::list<OwnMailbox> retired_;  // This rank has left their communicators; others may not have.
  uint64_t nextMailbox_ = 0;       // The rest of the chunk that new ones come from.
  uint64_t chunkEnd_ = 0;
};

/// This rank's mailbox in one communicator. The rank leaves the communicator when this ends.
class MailboxLease {
 public:
  /// For a rank that shares no memory, if `arena` is null.
  explicit MailboxLease(std::shared_ptr<Arena> arena);
  MailboxLease(MailboxLease&&) noexcept = default;
  MailboxLease& operator=(MailboxLease&&) = delete;
  ~MailboxLease();

  /// Says on this rank's card where the mailbox is.
  void describe(Card& card) const;

  /// `members` are the ranks of the host, and index `cards`.
  void join(std::span<const Card> cards, std::span<const int> members);

  /// After join(): the memory of a further mailbox, for any use. It is kept for as long as this
  /// one.
  MailboxLease leaseMore();

  /// Ends the lease of a mailbox that no other rank will use.
  void cancel() noexcept;

  /// For a rank that leaves because of another's fault, or its own.
  void blame(int rank) noexcept;

  const std::shared_ptr<Arena>& arena() const { return arena_; }
  OwnMailbox& own() { return own_.front(); }

 private:
  void end() noexcept;

  std::shared_ptr<Arena> arena_;
  std::list<OwnMailbox> own_;  // One at most. It moves between lists without an allocation.
};

}  // namespace allfold::detail
