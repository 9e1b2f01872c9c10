// A call's handshake within a host.
//
// Every rank posts an entry in its mailbox, with its signature and a small payload. It then reads
// only the entries that it needs, so a rank that needs none runs ahead.
//
// On a flat host, a rank that waits for all reads all. On a host with levels, a call has two more
// entries. A leader posts the first when it has heard from its children, and the second when its
// parent has passed the outcome down. A rank waits for those only after seeing that their poster is
// making the same call. So ranks that disagree never wait for each other in vain.
#pragma once

#include <vector>

#include "base/scratch.h"
#include "call/call.h"
#include "shm/mailbox.h"
#include "topology/host_tree.h"

namespace allfold::detail {

class HostHandshake {
 public:
  /// What an entry says of its rank's part in the call. A set of them says it of any rank.
  enum Flag : uint8_t {
    ranAhead = 1,  // The rank has left the call, and its data is in its entry.
    inBuffer = 2,  // These three are for data that is too large for an entry.
    inGpuBuffer = 4,
    inDerivedType = 8,
    invalid = 16,     // The rank has left the call, because of a bad argument.
    differs = 32,     // Its call is not this rank's.
    unreadable = 64,  // Other ranks cannot read its data in its buffer.
  };
  using Flags = uint32_t;

  /// Among several hosts, where the flags for data have no use: the rank packs its segments.
  static constexpr Flags kPacks = inDerivedType;

  /// No further entry will come.
  static constexpr Flags kStops = ranAhead | invalid | differs;

  /// The largest input that travels in an entry, in a call that does not fold.
  static constexpr size_t kMostMovedBytes = 17 * kKiB;

  /// The same for a reduction whose ranks do not wait for each other at once. Each getter folds all
  /// inputs alone, so with many ranks a program is soon the faster.
  static constexpr size_t mostUnawaitedBytes(size_t members) {
    return std::max(4 * kKiB, 32 * kKiB / members);
  }

  /// While a rank has no more calls posted early than this, the others have room for the same calls
  /// without hearing from it. So it may then block in MPI.
  static constexpr size_t kMostEarlyCalls = MailboxMemory::kEntries / 2;
  static constexpr size_t kMostEarlyBytes = 32 * kKiB;

  /// With `hasOtherHosts`, the first member speaks for all, so even a flat host has a parent.
  HostHandshake(HostGroup& group, const HostTree& tree, bool hasOtherHosts);
  HostHandshake(const HostHandshake&) = delete;
  HostHandshake& operator=(const HostHandshake&) = delete;
  ~HostHandshake();

  bool isFlat() const { return entriesPerCall_ == 1; }

  /// The largest input of a reduction that waits for all.
  size_t capacity() const { return capacity_; }

  /// Whether complete() takes the call.
  bool carries(const Call& call) const {
    const size_t bytes = call.largestInput();
    if (!call.pattern().folds) {
      // Beyond the capacity a program is faster, as long as its second wait is cheap.
      const bool waitIsCheap =
          call.signature.waiting == Waiting::forAll && isFlat() && !group_.oversubscribed();
      return bytes <= std::max(capacity_, waitIsCheap ? 0 : kMostMovedBytes);
    }
    if (!isFlat()) {
      return bytes <= capacity_ && call.inputCount() * call.reducer.partialSize <= kPartialBytes;
    }
    return call.signature.waiting == Waiting::forAll
               ? bytes <= capacity_
               : bytes <= mostUnawaitedBytes(static_cast<size_t>(call.size));
  }

  /// Runs a whole call on the only host. Throws CallMismatch if the ranks do not agree.
  void complete(const Call& call);

  /// Posts a call with Waiting::later, if that needs no wait. complete() gets the same call later.
  /// Such calls are completed in order, and before any other.
  bool postEarly(const Call& call);

  /// Whether complete() would not wait, for the oldest of those.
  ALLFOLD_API bool isReady() const;

  /// A handshake that carries only `payload`. Throws CallMismatch if the ranks do not agree.
  /// Returns the `flags` of all members together.
  Flags agree(const CallSignature& signature, const void* payload = nullptr, size_t bytes = 0,
              Flags flags = 0) {
    if (std::byte* to = reserve(bytes); payload != nullptr) {
      write(to, payload, bytes);
    }
    post(signature, flags);
    flags = meetAll(signature);
    throwUnlessAgreed(signature, flags);
    return flags;
  }

  // The rest are the steps of a call, for those who lay out its payload themselves.

  /// Comes first in a call in which a rank may run ahead, whether or not one does. A rank that
  /// leaves such a call out, which MPI forbids but often bears, would go on to pair each of its
  /// calls with the others' previous one. So every entry has a digest of all such calls so far.
  void addToHistory(Collective collective, int root) {
    constexpr uint32_t kMultiplier = 40503;  // Odd, so that a difference never goes away.
    const uint32_t call = static_cast<uint32_t>(root) * 32 + static_cast<uint32_t>(collective);
    history_ = (history_ + call + 1) * kMultiplier % (1U << (Mailbox::kTagBits - kFlagBits));
  }

  std::byte* reserve(size_t bytes) {
    finish();
    return mailbox_.reserve(next_, bytes);
  }

  void write(std::byte* to, const void* from, size_t bytes) { mailbox_.write(to, from, bytes); }

  /// After reserve().
  void post(const CallSignature& signature, Flags flags) {
    ownFlags_ = flags;
    current_ = postNext(signature, flags);
  }

  /// Waits for one member's entry.
  Flags await(int member, const CallSignature& own) {
    const auto [tag, other, payload] = mailbox_.await(member, current_);
    payloads_[static_cast<size_t>(member)] = payload;
    const bool same = tag >> kFlagBits == history_ && own.kind != CallSignature::refused &&
                      std::memcmp(&other, &own, offsetof(CallSignature, count)) == 0 &&
                      (other.count == own.count || own.countsMayDiffer());
    return (tag & kAllFlags) | (same ? 0 : differs);
  }

  /// Waits for each of the other members' entries.
  Flags awaitEach(const CallSignature& own) {
    Flags flags = 0;
    group_.forEachPeer([&](int peer) { flags |= await(peer, own); });
    return flags;
  }

  /// Waits for all members, through the levels. All that stay in the call must call it, and get the
  /// same flags.
  Flags meetAll(const CallSignature& own) {
    const Flags flags = isFlat() ? ownFlags_ | awaitEach(own) : meetThroughLevels(own);
    noteMeeting(own, flags);
    return flags;
  }

  // These two are for a member that has been waited for.
  const CallSignature& signatureOf(int member) const {
    return mailbox_.signatureOf(member, current_);
  }
  const std::byte* payloadOf(int member) const { return mailbox_.payloadOf(member, current_); }

  /// The same as payloadOf(root), if all the other members want it. They get it from their parents.
  const std::byte* spreadFrom(int root, const CallSignature& own, size_t bytes) {
    return isFlat() || bytes <= Entry::kInlineBytes ? payloadOf(root) : relayFrom(root, own, bytes);
  }

  /// What the members from `first` to `end` agree on with this rank, or where they differ. It waits
  /// for them. It throws if one has made other calls before, since nothing brings that back in
  /// step.
  ALLFOLD_API Agreement compare(const CallSignature& own, int first, int end);

  /// The entries of the call are gone after it.
  void finish() {
    if (const uint64_t last = current_ + entriesPerCall_ - 1; last != group_.finished()) {
      group_.finish(last);
    }
  }

  /// Waits until `member` has finished the call. This rank must not have, or it would take a member
  /// that has left since for lost.
  void awaitFinish(int member) const {
    group_.await(member, group_.part(member).finished.value, current_ + entriesPerCall_ - 1);
  }

  // These two are for a host among several, after post().

  /// On the first member, returns when all have posted, with their flags.
  Flags gatherUp(const CallSignature& own) { return climb(own, nullptr); }

  /// Every member gets the first one's `bytes` at `data`.
  const std::byte* passDown(const std::byte* data, size_t bytes);

 private:
  static constexpr int kFlagBits = 7;
  static constexpr Flags kAllFlags = (1U << kFlagBits) - 1;
  static constexpr size_t kPartialBytes = 16 * kKiB;

  // From a call's first entry.
  static constexpr uint64_t kUp = 1;
  static constexpr uint64_t kDown = 2;

  uint64_t postNext(const CallSignature& signature, Flags flags) {
    mailbox_.post(next_, signature, history_ << kFlagBits | flags);
    if (signature.waiting != Waiting::forAll) {
      mailbox_.prepareFor(next_ + entriesPerCall_);
    }
    return std::exchange(next_, next_ + entriesPerCall_);
  }

  // Unless a member has left or differs, all have met, and all come to the same conclusion here.
  void noteMeeting(const CallSignature& own, Flags flags) {
    if ((flags & kStops) == 0 && own.waiting != Waiting::later) {
      mailbox_.noteMeeting(current_, next_);
    }
  }

  void throwUnlessAgreed(const CallSignature& own, Flags flags) {
    if ((flags & kStops) != 0) [[unlikely]] {
      throw CallMismatch(compare(own, 0, group_.size()));
    }
  }

  /// Waits for `member`'s first entry, and then for a further one if that will come.
  Flags awaitFurther(int member, uint64_t further, const CallSignature& own);

  void writeInput(const Call& call, std::byte* to);
  void completeThroughLevels(const Call& call);

  /// With `folded`, each leader also folds the inputs of its group.
  Flags climb(const CallSignature& own, const Call* folded);

  /// `data` is the first member's, and becomes this one's.
  Flags descend(const CallSignature& own, Flags flags, const std::byte*& data, size_t bytes);
  void postDown(Flags flags, const std::byte* data, size_t bytes);

  ALLFOLD_API Flags meetThroughLevels(const CallSignature& own);
  ALLFOLD_API const std::byte* relayFrom(int root, const CallSignature& own, size_t bytes);

  HostGroup& group_;
  const HostTree& tree_;
  uint64_t entriesPerCall_;
  size_t capacity_;
  uint64_t next_ = kFirstCount + 1;  // These two are numbers of a call's first entry.
  uint64_t current_;
  uint64_t early_ = 0;  // Calls that have been posted early, and not yet taken up.
  uint32_t history_ = 0;
  Flags ownFlags_ = 0;
  Mailbox mailbox_;
  std::vector<const void*> payloads_;  // By member, as await() last found them.
  Scratch partials_;                   // Of a leader, between its levels.
};

}  // namespace allfold::detail
