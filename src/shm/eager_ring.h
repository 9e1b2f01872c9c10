// Small calls on one host without a handshake. A rank posts an entry in its own ring, and those
// that need it read it there. One that reads nothing runs ahead, as MPI's eager sends do.
//
// Its calls are numbered together with the engine's, so all ranks make both kinds in one order.
#pragma once

#include "reduce/copy.h"
#include "shm/host_group.h"
#include "shm/store_choice.h"

namespace allfold::detail {

class EagerRing {
 public:
  static constexpr int kMostMembers = 512;

  /// Of one payload.
  static constexpr size_t kCapacity = EagerPart::kRegionBytes;

  /// If a rank keeps no more open, the others can post as many calls without hearing from it.
  static constexpr size_t kMostOpenCalls = 64;
  static constexpr size_t kMostOpenBytes = 32 * kKiB;

  ALLFOLD_API explicit EagerRing(HostGroup& group);

  /// Calls are opened and finished in order. None may be open during a call of the engine.
  uint64_t open() { return group_.finishedCalls() + ++open_; }
  uint16_t addToHistory(uint32_t call) { return group_.addToHistory(call); }
  void finish() {
    --open_;
    group_.finishCall();
  }

  /// Whether the next call could reserve `bytes` without waiting.
  bool hasRoom(size_t bytes) {
    const uint64_t needed = neededFor(next(), bytes);
    return !isBefore(allFinished_, needed) || !isBefore(pollFinished(), needed);
  }

  /// Where to write the payload, which is aligned for any element.
  std::byte* reserve(uint64_t call, size_t bytes) {
    if (const uint64_t needed = neededFor(call, bytes); isBefore(allFinished_, needed)) {
      awaitFinished(needed);
    }
    if (bytes <= inline_.size()) {
      place_ = EagerEntry::kInline;
      return inline_.data();
    }
    if (bytes > regionLeft_) {
      region_ = nextRegion();
      regionLeft_ = EagerPart::kRegionBytes;
    }
    lastInRegion_[region_] = call;
    place_ = nextPlace();
    regionLeft_ -= roundUp(bytes, kCacheLineBytes);
    // All at once: the stores would take these lines back one after another.
    claim(place_, std::min(bytes, kMostFetched));
    claimLine(&own_.entries[indexOf(call)]);
    return &own_.regions[place_];
  }

  /// Into what has been reserved.
  void write(std::byte* to, const void* from, size_t bytes) { stores_.copy(to, from, bytes); }

  /// After reserve(). The polled line is written at once, so that peers take it away only once.
  void post(uint64_t call, const EagerLabel& label) {
    EagerEntry& entry = own_.entries[indexOf(call)];
    entry.label = label;
    entry.place = place_;
    entry.end = nextPlace();
    entry.payload = inline_;
    group_.publish(entry.call, call - kFirstCount);
    claimLine(&own_.entries[indexOf(call + 1)]);
    if (place_ != EagerEntry::kInline) {  // The next call is likely to be as large.
      claim(nextPlace(), std::min({size_t{nextPlace() - place_}, regionLeft_, 2 * kMostFetched}));
    }
  }

  bool hasPosted(int member, uint64_t call) const {
    return !isBefore(HostGroup::observe(entryOf(member, call).call), call - kFirstCount);
  }

  /// It is good, like its payload, until the call is finished.
  const EagerLabel& await(int member, uint64_t call) {
    fetchGuess(member);
    if (!hasPosted(member, call)) {
      awaitPost(member, call);
    }
    const EagerEntry& entry = entryOf(member, call);
    const uint32_t bytes = entry.place == EagerEntry::kInline ? 0 : entry.end - entry.place;
    guesses_[static_cast<size_t>(member) % kGuesses] = {entry.end,
                                                        bytes <= kMostFetched ? bytes : 0};
    return entry.label;
  }

  // These two are for after await().
  const EagerLabel& labelOf(int member, uint64_t call) const { return entryOf(member, call).label; }
  const std::byte* payloadOf(int member, uint64_t call) const {
    const EagerEntry& entry = entryOf(member, call);
    return entry.place == EagerEntry::kInline ? entry.payload.data()
                                              : &group_.part(member).eager.regions[entry.place];
  }

 private:
  static constexpr size_t kMostFetched = kKiB;
  static constexpr size_t kGuesses = 16;  // Further members share them.

  /// Where a member's next payload is, if it is like its last.
  struct Guess {
    uint32_t place = 0;
    uint32_t bytes = 0;
  };

  static size_t indexOf(uint64_t call) { return call % EagerPart::kEntries; }

  const EagerEntry& entryOf(int member, uint64_t call) const {
    return group_.part(member).eager.entries[indexOf(call)];
  }

  uint64_t next() const { return group_.finishedCalls() + open_ + 1; }
  size_t nextRegion() const { return region_ + 1 < EagerPart::kRegions ? region_ + 1 : 0; }

  uint32_t nextPlace() const {
    return static_cast<uint32_t>((region_ + 1) * EagerPart::kRegionBytes - regionLeft_);
  }

  void claim(size_t place, size_t bytes) const {
    for (size_t offset = place; offset < place + bytes; offset += kCacheLineBytes) {
      claimLine(&own_.regions[offset]);
    }
  }

  // The payload then comes together with its entry, and not a trip between the cores later.
  void fetchGuess(int member) const {
    const auto [place, bytes] = guesses_[static_cast<size_t>(member) % kGuesses];
    for (size_t offset = place; offset < place + bytes; offset += kCacheLineBytes) {
      __builtin_prefetch(group_.part(member).eager.regions.data() + offset);
    }
  }

  /// The call that all peers must have finished before this one's space is written.
  uint64_t neededFor(uint64_t call, size_t bytes) const {
    const uint64_t forEntry = call - EagerPart::kEntries;
    if (bytes <= std::max(inline_.size(), regionLeft_)) {
      return forEntry;
    }
    const uint64_t forRegion = lastInRegion_[nextRegion()];
    return isBefore(forEntry, forRegion) ? forRegion : forEntry;
  }

  ALLFOLD_API uint64_t pollFinished();
  ALLFOLD_API void awaitFinished(uint64_t call);
  ALLFOLD_API void awaitPost(int member, uint64_t call) const;

  HostGroup& group_;
  EagerPart& own_;
  uint64_t open_ = 0;
  uint64_t allFinished_;  // As last seen.
  size_t region_ = 0;
  size_t regionLeft_ = EagerPart::kRegionBytes;
  std::array<uint64_t, EagerPart::kRegions> lastInRegion_{};
  std::array<Guess, kGuesses> guesses_{};
  StoreChoice stores_;

  // These two are from reserve() to post().
  uint32_t place_ = 0;
  alignas(Reduction::kMaxAlignment) decltype(EagerEntry::payload) inline_{};
};

}  // namespace allfold::detail
