// Small calls on one host without a handshake. A rank posts an entry in its own ring, and those
// that need it read it there. One that reads nothing runs ahead, as MPI's eager sends do.
//
// Its calls are numbered together with the engine's, so all ranks make both kinds in one order.
#pragma once

#include "reduce/copy.h"
#include "shm/host_group.h"

namespace allfold::detail {

class EagerRing {
 public:
  /// Of one payload.
  static constexpr size_t kCapacity = EagerPart::kRegionBytes;

  /// If a rank keeps no more open, the others can post as many calls without hearing from it.
  static constexpr size_t kMostOpenCalls = 64;
  static constexpr size_t kMostOpenBytes = 32 * kKiB;

  explicit EagerRing(HostGroup& group)
      : group_(group), own_(group.own().eager), allFinished_(group.finishedCalls()) {
    lastInRegion_.fill(allFinished_);
  }

  /// Calls are opened and finished in order. None may be open during a call of the engine.
  uint64_t open() { return group_.finishedCalls() + ++open_; }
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
    place_ = static_cast<uint32_t>((region_ + 1) * EagerPart::kRegionBytes - regionLeft_);
    regionLeft_ -= roundUp(bytes, kCacheLineBytes);
    return &own_.regions[place_];
  }

  /// After reserve(). The polled line is written at once, so that peers take it away only once.
  void post(uint64_t call, const EagerLabel& label) {
    EagerEntry& entry = own_.entries[indexOf(call)];
    entry.label = label;
    entry.place = place_;
    entry.payload = inline_;
    group_.publish(entry.call, call - kFirstCount);
    claimLine(&own_.entries[indexOf(call + 1)]);
  }

  bool hasPosted(int member, uint64_t call) const {
    return !isBefore(HostGroup::observe(entryOf(member, call).call), call - kFirstCount);
  }

  /// It is good, like its payload, until the call is finished.
  const EagerLabel& await(int member, uint64_t call) const {
    if (!hasPosted(member, call)) {
      awaitPost(member, call);
    }
    return entryOf(member, call).label;
  }

  const std::byte* payloadOf(int member, uint64_t call) const {
    const EagerEntry& entry = entryOf(member, call);
    return entry.place == EagerEntry::kInline ? entry.payload.data()
                                              : &group_.part(member).eager.regions[entry.place];
  }

 private:
  static size_t indexOf(uint64_t call) { return call % EagerPart::kEntries; }

  const EagerEntry& entryOf(int member, uint64_t call) const {
    return group_.part(member).eager.entries[indexOf(call)];
  }

  uint64_t next() const { return group_.finishedCalls() + open_ + 1; }
  size_t nextRegion() const { return region_ + 1 < EagerPart::kRegions ? region_ + 1 : 0; }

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

  // These two are from reserve() to post().
  uint32_t place_ = 0;
  alignas(Reduction::kMaxAlignment) decltype(EagerEntry::payload) inline_{};
};

}  // namespace allfold::detail
