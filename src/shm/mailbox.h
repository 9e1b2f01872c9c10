// A rank's mailbox is a ring of numbered entries in shared memory. A rank posts only to its own
// mailbox, and the peers that need an entry read it there. A rank that reads nothing may run ahead,
// until it would overwrite an entry or a payload that a peer has not finished with.
//
// Ranks that wait for each other in every call need only two entries, and are faster if they keep
// reusing those. So after a meeting, a call in which all ranks waited for all, the next entry is
// one of two "wide" entries beside the ring.
#pragma once

#include "reduce/copy.h"
#include "shm/host_group.h"
#include "shm/store_choice.h"

namespace allfold::detail {

class Mailbox {
 public:
  /// The largest payload. The payloads of three consecutive entries always fit at the same time.
  static constexpr size_t kCapacity = MailboxMemory::kRegionBytes;

  /// The width of an entry's tag, which the poster may use freely beside signature and payload.
  static constexpr int kTagBits = 21;

  explicit Mailbox(HostGroup& group)
      : group_(group), own_(group.own()), stores_(group.arena().hasFastStringStores()) {
    lastInRegion_.fill(kFirstCount);
  }

  /// Whether reserve() would return without waiting.
  bool hasRoom(uint64_t number, size_t bytes) {
    const uint64_t needed = neededFor(number, bytes);
    return !isBefore(allFinished_, needed) || !isBefore(pollFinished(), needed);
  }

  /// Waits until entry `number` has room for `bytes`, and returns where to write the payload,
  /// aligned for any element. Entry numbers must increase from call to call.
  std::byte* reserve(uint64_t number, size_t bytes) {
    if (const uint64_t needed = neededFor(number, bytes); isBefore(allFinished_, needed)) {
      awaitFinished(needed);
    }
    bytes_ = bytes;
    isInline_ = bytes <= inlineBytesOf(number);
    if (isInline_) {
      return inlinePayloadOf(entryIn(own_, number));
    }
    if (bytes > regionLeft_) {
      beginRegion();
    }
    lastInRegion_[region_] = number;
    place_ = nextPlace();
    regionLeft_ -= roundUp(bytes, kCacheLineBytes);
    // Request ownership of the cache lines together. The stores would fetch them one by one.
    claim(place_, std::min(bytes, kMostFetched));
    claimLine(&entryIn(own_, number));
    return &own_.regions[place_];
  }

  /// Copies a payload into the space that reserve() returned.
  void write(std::byte* to, const void* from, size_t bytes) {
    isInline_ ? copyBytes(to, from, bytes) : stores_.copy(to, from, bytes);
  }

  /// Publishes the reserved entry. Call it right after writing the payload, so that polling peers
  /// take the entry's cache line away from this core only once.
  void post(uint64_t number, const CallSignature& signature, uint32_t tag) {
    Entry& entry = entryIn(own_, number);
    uint64_t line = kInline;
    if (!isInline_) {
      line = place_ / kCacheLineBytes;
      const Guess next{nextPlace(), bytes_ <= kMostFetched ? static_cast<uint32_t>(bytes_) : 0};
      std::memcpy(entry.payload.data(), &next, sizeof(next));
    }
    entry.signature = signature;
    group_.publish(entry.stamp, Entry::stampOf(number) | line << kTagBits | tag);
    if (number - refreshed_ > kRefreshEvery) [[unlikely]] {
      refreshStamps(number);
    }
  }

  /// Prefetches for writing the cache lines that entry `number` will need if its payload is as long
  /// as the last one. That saves the next call a transfer between cores.
  void prepareFor(uint64_t number) const {
    const auto* entry = reinterpret_cast<const std::byte*>(&entryIn(own_, number));
    const bool fits = bytes_ <= inlineBytesOf(number);
    for (size_t offset = 0; offset < offsetof(Entry, payload) + (fits ? bytes_ : 0);
         offset += kCacheLineBytes) {
      claimLine(entry + offset);
    }
    if (!fits) {
      claim(nextPlace(), std::min({bytes_, regionLeft_, 2 * kMostFetched}));
    }
  }

  bool hasPosted(int member, uint64_t number) const {
    return !isBefore(HostGroup::observe(entryOf(member, number).stamp), Entry::stampOf(number));
  }

  /// A member's entry, which stays valid until this rank has finished with it.
  struct Posted {
    uint32_t tag;
    const CallSignature& signature;
    const std::byte* payload;
  };

  Posted await(int member, uint64_t number) {
    MailboxMemory& memory = group_.part(member);
    Entry& entry = entryIn(memory, number);
    Guess& guess = guesses_[static_cast<size_t>(member) % kGuesses];
    uint64_t stamp = 0;
    for (int polls = group_.oversubscribed() ? 0 : Backoff::kSpinsOnMemory;; --polls) {
      // Prefetch where the payload is expected, so that it arrives together with its entry, and not
      // one transfer between cores later.
      for (size_t offset = 0; offset < guess.bytes; offset += kCacheLineBytes) {
        __builtin_prefetch(memory.regions.data() + guess.place + offset);
      }
      stamp = HostGroup::observe(entry.stamp);
      if (!isBefore(stamp, Entry::stampOf(number))) [[likely]] {
        break;
      }
      polls > 0 ? pauseCore() : group_.await(member, entry.stamp, Entry::stampOf(number), 0);
    }
    guess = {};
    if (lineOf(stamp) != kInline) {
      std::memcpy(static_cast<void*>(&guess), entry.payload.data(), sizeof(guess));
    }
    return {static_cast<uint32_t>(stamp) & ((1U << kTagBits) - 1), entry.signature,
            payloadIn(memory, entry, stamp)};
  }

  // signatureOf() and payloadOf() do not wait, so the entry must have been posted.
  const CallSignature& signatureOf(int member, uint64_t number) const {
    return entryOf(member, number).signature;
  }
  const std::byte* payloadOf(int member, uint64_t number) const {
    Entry& entry = entryOf(member, number);
    return payloadIn(group_.part(member), entry, HostGroup::observe(entry.stamp));
  }

  /// Records a meeting: every member has seen all others make the call that starts at entry
  /// `first`, and none began it before finishing its earlier calls. Entry `next`, which starts the
  /// next call, becomes a wide entry. All members must call this or none, so that they agree where
  /// it lies.
  void noteMeeting(uint64_t first, uint64_t next) {
    allFinished_ = first - 1;

    /// This wide entry is free: it was last used before `first`.
    wideNumbers_[meetings_++ % 2] = next;

    prepareFor(next);
  }

 private:
  static constexpr size_t kMostFetched = kKiB;
  static constexpr uint64_t kRefreshEvery = 1 << 20;
  static constexpr size_t kGuesses = 16;  // On a larger host, members share guesses.

  /// A stamp holds the index of the cache line at which its payload starts in the regions, or
  /// kInline if the payload is in the entry.
  static constexpr uint32_t kInline = UINT32_MAX >> kTagBits;
  static_assert(sizeof(MailboxMemory::regions) / kCacheLineBytes < kInline);

  /// Where a member's next payload will be if it is as long as its last. await() prefetches it.
  struct Guess {
    uint32_t place = 0;
    uint32_t bytes = 0;
  };

  static uint32_t lineOf(uint64_t stamp) { return static_cast<uint32_t>(stamp) >> kTagBits; }

  static std::byte* inlinePayloadOf(Entry& entry) {
    return reinterpret_cast<std::byte*>(&entry) + offsetof(Entry, payload);
  }

  static const std::byte* payloadIn(MailboxMemory& memory, Entry& entry, uint64_t stamp) {
    const uint32_t line = lineOf(stamp);
    return line == kInline ? inlinePayloadOf(entry) : &memory.regions[line * kCacheLineBytes];
  }

  bool isWide(uint64_t number) const {
    return number == wideNumbers_[0] || number == wideNumbers_[1];
  }

  size_t inlineBytesOf(uint64_t number) const {
    return isWide(number) ? WideEntry::kInlineBytes : Entry::kInlineBytes;
  }

  Entry& entryIn(MailboxMemory& memory, uint64_t number) const {
    return isWide(number) ? memory.wide[number == wideNumbers_[1] ? 1 : 0].entry
                          : memory.ring[number % MailboxMemory::kEntries];
  }

  Entry& entryOf(int member, uint64_t number) const { return entryIn(group_.part(member), number); }

  size_t nextRegion() const { return region_ + 1 < MailboxMemory::kRegions ? region_ + 1 : 0; }

  uint32_t nextPlace() const {
    return static_cast<uint32_t>((region_ + 1) * MailboxMemory::kRegionBytes - regionLeft_);
  }

  void claim(size_t place, size_t bytes) const {
    for (size_t offset = place; offset < place + bytes; offset += kCacheLineBytes) {
      claimLine(&own_.regions[offset]);
    }
  }

  /// The entry that all members must have finished before entry `number` and its payload are
  /// written.
  uint64_t neededFor(uint64_t number, size_t bytes) const {
    const uint64_t forEntry = number - MailboxMemory::kEntries;
    if (bytes <= std::max(inlineBytesOf(number), regionLeft_)) {
      return forEntry;
    }
    const uint64_t forRegion = lastInRegion_[nextRegion()];
    return isBefore(forEntry, forRegion) ? forRegion : forEntry;
  }

  ALLFOLD_API void beginRegion();
  ALLFOLD_API void refreshStamps(uint64_t number);
  ALLFOLD_API uint64_t pollFinished();
  ALLFOLD_API void awaitFinished(uint64_t number);

  HostGroup& group_;
  MailboxMemory& own_;

  /// The last entry that all members are known to have finished.
  uint64_t allFinished_ = kFirstCount;

  uint64_t refreshed_ = kFirstCount;
  std::array<uint64_t, 2> wideNumbers_{kFirstCount, kFirstCount};
  size_t meetings_ = 0;
  size_t region_ = MailboxMemory::kRegions - 1;
  size_t regionLeft_ = 0;

  // bytes_, place_ and isInline_ describe the last reserved payload.
  size_t bytes_ = 0;
  uint32_t place_ = 0;
  bool isInline_ = true;

  std::array<Guess, kGuesses> guesses_{};
  std::array<uint64_t, MailboxMemory::kRegions> lastInRegion_{};
  StoreChoice stores_;
};

}  // namespace allfold::detail
