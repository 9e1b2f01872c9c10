#include "shm/arena.h"

#include <algorithm>

#include "schedule/program_cache.h"

namespace allfold::detail {
namespace {

// Relaxed: the exchange of cards publishes a new mailbox.
void reset(OwnMailbox& own) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  MailboxMemory& memory = *own.memory;
  memory.status.culprit.store(0, kRelaxed);
  memory.status.lost.store(0, kRelaxed);
  memory.status.sleepers.store(0, kRelaxed);
  memory.finished.value.store(kFirstCount, kRelaxed);
  memory.stages.value.store(kFirstCount, kRelaxed);
  memory.newestPipe.value.store(0, kRelaxed);
  for (size_t used = std::exchange(own.entriesUsed, 0); used > 0; --used) {
    memory.ring[(kFirstCount + used) % MailboxMemory::kEntries].stamp.store(
        Entry::stampOf(kFirstCount), kRelaxed);
  }
  for (WideEntry& wide : memory.wide) {
    wide.entry.stamp.store(Entry::stampOf(kFirstCount), kRelaxed);
  }
  own.lease = memory.status.lease.load(kRelaxed);
  own.members.clear();
}

}  // namespace

Arena::Arena(uint64_t id, Descriptor file, size_t places, size_t own, bool fastStringStores)
    : id_(id),
      fastStringStores_(fastStringStores),
      file_(std::move(file), places, kStagingBytes, own),
      heap_(file_, own) {}

// With a row for mailboxes and one for staging, so that a limit on the size of files shows at once.
Descriptor Arena::createFile(size_t places) {
  return createSharedMemory(2 * places * kStagingBytes);
}

Pool<StagingBlock>::Item& Arena::borrowStaging(const OwnMailbox& user,
                                               Pool<StagingBlock>::Item* last) {
  // A communicator's own calls keep out of each other's way; see Executor.
  const auto usable = [&](const StagingBlock& block) {
    if (block.user == nullptr || (block.user == &user && block.lease == user.lease)) {
      return true;
    }
    const auto isDone = [&](const Member& member) {
      // Acquire: pairs with HostGroup::finish().
      const uint64_t finished = member.mailbox->finished.value.load(std::memory_order_acquire);
      return !isBefore(finished, block.lastEntry) || isGone(member);
    };
    const std::scoped_lock lock(mutex_);
    return block.user->lease != block.lease || std::ranges::all_of(block.user->members, isDone);
  };
  return staging_.borrow(last, usable);
}

void Arena::lendMailbox(std::list<OwnMailbox>& to) {
  constexpr size_t kMostLooks = 4;  // Each may cost a system call.
  const auto isFree = [&](const OwnMailbox& own) {
    return !own.members.empty() &&
           std::ranges::all_of(own.members, [&](const Member& member) { return isGone(member); });
  };
  const std::scoped_lock lock(mutex_);
  for (size_t look = std::min(retired_.size(), kMostLooks); look > 0 && to.empty(); --look) {
    std::list<OwnMailbox>& next = isFree(retired_.front()) ? to : retired_;
    next.splice(next.end(), retired_, retired_.begin());
  }
  if (to.empty()) {
    if (nextMailbox_ == chunkEnd_) {
      nextMailbox_ = file_.addChunk();
      chunkEnd_ = nextMailbox_ + file_.chunkBytes();
    }
    auto* memory = reinterpret_cast<MailboxMemory*>(file_.at(nextMailbox_));
    file_.commit(nextMailbox_, offsetof(MailboxMemory, regions));
    to.push_back({nextMailbox_, memory});
    to.back().members.reserve(2);  // So that cancel() cannot fail.
    nextMailbox_ += kMailboxBytes;
  }
  reset(to.front());
}

Mapping allocateShared(const std::shared_ptr<Arena>& arena, size_t bytes) {
  std::byte* buffer = arena ? arena->heap().allocate(bytes) : nullptr;
  return buffer != nullptr
             ? Mapping(buffer, [arena](const std::byte* start) { arena->heap().free(start); })
             : nullptr;
}

MailboxLease::MailboxLease(std::shared_ptr<Arena> arena) : arena_(std::move(arena)) {
  if (arena_) {
    arena_->lendMailbox(own_);
  }
}

MailboxLease::~MailboxLease() {
  end();
}

void MailboxLease::describe(Card& card) const {
  if (!own_.empty()) {
    card.mailbox = static_cast<uint32_t>(own_.front().offset / kMailboxBytes);
    card.lease = own_.front().lease;
  }
}

void MailboxLease::join(std::span<const Card> cards, std::span<const int> members) {
  ArenaFile& file = arena_->file();
  try {
    for (const int rank : members) {
      const Card& card = cards[static_cast<size_t>(rank)];
      const uint64_t offset = uint64_t{card.mailbox} * kMailboxBytes;
      own().members.push_back({reinterpret_cast<MailboxMemory*>(file.at(offset)), card.lease,
                               static_cast<uint32_t>(file.placeOf(offset))});
    }
  } catch (...) {
    own().members.clear();  // Nobody can tell when the others are done, so it is never used again.
    throw;
  }
}

MailboxLease MailboxLease::leaseMore() {
  std::vector<Member> members = own().members;
  MailboxLease more(arena_);
  more.own().members = std::move(members);
  more.own().entriesUsed = MailboxMemory::kEntries;
  return more;
}

void MailboxLease::cancel() noexcept {
  if (!own_.empty()) {
    own().members.assign(1, {own().memory, own().lease, 0});
    end();
  }
}

void MailboxLease::blame(int rank) noexcept {
  if (!own_.empty()) {
    own().memory->status.blame(rank);
  }
}

void MailboxLease::end() noexcept {
  if (!own_.empty()) {
    // Release: pairs with Member::hasLeft().
    own().memory->status.lease.store(own().lease + 1, std::memory_order_release);
    const std::scoped_lock lock(arena_->mutex_);
    arena_->retired_.splice(arena_->retired_.end(), own_);
  }
}

}  // namespace allfold::detail
