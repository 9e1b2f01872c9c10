// A call's handshake within a host, in which the ranks check that they are making the same call. A
// small call's data travels with it.
//
// Every rank posts an entry in its mailbox, with its signature and a small payload. It then reads
// only the entries that it needs, so a rank that needs none runs ahead.
//
// On a flat host, which has no tree of levels, a rank that waits for all ranks reads every entry.
// On a host with levels, a call has two more entries. A leader posts the "up" entry when it has
// heard from its children, and the "down" entry when its parent has passed the outcome down. A rank
// waits for those only after seeing that their poster is making the same call, so ranks that
// disagree do not deadlock.
#pragma once

#include <vector>

#include "base/scratch.h"
#include "call/call.h"
#include "shm/mailbox.h"
#include "topology/host_tree.h"

namespace allfold::detail {

class HostHandshake {
 public:
  /// What an entry says about its rank's part in the call. The flags of several ranks are ORed.
  enum Flag : uint8_t {
    ranAhead = 1,  // The rank has left the call, and its data is in its entry.
    inBuffer = 2,  // This flag and the next two say where data is that does not fit an entry.
    inGpuBuffer = 4,
    inDerivedType = 8,
    invalid = 16,     // The rank has left the call, because of a bad argument.
    differs = 32,     // The rank is making a different call than this one.
    unreadable = 64,  // Other ranks cannot read the data in the rank's buffer.
  };
  using Flags = uint32_t;

  /// The rank copies its segments through bounce buffers. This flag is used only in calls across
  /// hosts, which have no other use for the bit.
  static constexpr Flags kBounces = inDerivedType;

  /// The flags after which a rank posts no up or down entry for the call.
  static constexpr Flags kStops = ranAhead | invalid | differs;

  /// The largest input that travels in an entry, in a call that does not fold.
  static constexpr size_t kMostMovedBytes = 17 * kKiB;

  /// The largest input that travels in an entry, in a reduction that is not Waiting::forAll. Each
  /// rank that gets the result folds all inputs itself, so the limit falls as the ranks grow in
  /// number.
  static constexpr size_t mostUnawaitedBytes(size_t members) {
    return std::max(4 * kKiB, 32 * kKiB / members);
  }

  /// Limits on the calls that a rank has open from postEarly(). Within them, the other ranks can
  /// post the same calls without waiting for this one, so it may safely block in MPI.
  static constexpr size_t kMostEarlyCalls = MailboxMemory::kEntries / 2;
  static constexpr size_t kMostEarlyBytes = 32 * kKiB;

  /// With `hasOtherHosts`, the first member represents the host, so calls use the up and down
  /// entries even if `tree` is flat.
  HostHandshake(HostGroup& group, const HostTree& tree, bool hasOtherHosts);
  HostHandshake(const HostHandshake&) = delete;
  HostHandshake& operator=(const HostHandshake&) = delete;
  ~HostHandshake();

  bool isFlat() const { return entriesPerCall_ == 1; }

  /// The largest input that travels in an entry, in a reduction that waits for all ranks.
  size_t capacity() const { return capacity_; }

  /// Whether the call is small enough for complete().
  bool carries(const Call& call) const {
    const size_t bytes = call.largestInput();
    if (!call.pattern().folds) {
      // A program needs a second wait. Where that is cheap, the program is faster above capacity_.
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

  /// Runs a whole call through the mailboxes, when all ranks are on this host. Throws CallMismatch
  /// if the ranks do not agree.
  void complete(const Call& call);

  /// Posts a call with Waiting::later if that needs no wait, and returns whether it did. The caller
  /// must later pass the same call to complete(). Such calls are completed in order, before any
  /// other.
  bool postEarly(const Call& call);

  /// Whether all peers have posted the oldest call from postEarly(), so complete() would not wait.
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

  // The remaining functions are the steps of a call, for callers that lay out the payload
  // themselves.

  /// Must come first in any call in which a rank may run ahead. It adds the call to a digest that
  /// every entry carries, to detect a rank that skips such a call. MPI forbids that but often
  /// tolerates it. Here the rank would go on to match each of its calls with the others' previous
  /// one.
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

  /// Publishes the entry that reserve() has made room for.
  void post(const CallSignature& signature, Flags flags) {
    ownFlags_ = flags;
    current_ = postNext(signature, flags);
  }

  /// Waits for one member's entry. Returns its flags, with `differs` if its call is not `own`.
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

  /// Waits for all members, through the levels if there are any. Every rank that stays in the call
  /// must call it, and all get the same flags.
  Flags meetAll(const CallSignature& own) {
    const Flags flags = isFlat() ? ownFlags_ | awaitEach(own) : meetThroughLevels(own);
    noteMeeting(own, flags);
    return flags;
  }

  // signatureOf() and payloadOf() are valid only once the member's entry has been waited for.
  const CallSignature& signatureOf(int member) const {
    return mailbox_.signatureOf(member, current_);
  }
  const std::byte* payloadOf(int member) const { return mailbox_.payloadOf(member, current_); }

  /// Returns the root's payload, when all other members need it. On a host with levels, a long
  /// payload is relayed down the tree, so that not all of them read the root's copy.
  const std::byte* spreadFrom(int root, const CallSignature& own, size_t bytes) {
    return isFlat() || bytes <= Entry::kInlineBytes ? payloadOf(root) : relayFrom(root, own, bytes);
  }

  /// Waits for the members from `first` to `end`, and compares their calls with `own`. Throws if a
  /// member's history of calls differs, since the ranks cannot get back in step after that.
  ALLFOLD_API Agreement compare(const CallSignature& own, int first, int end);

  /// Marks the call as finished on this rank. Its entries must not be read afterwards.
  void finish() {
    if (const uint64_t last = current_ + entriesPerCall_ - 1; last != group_.finished()) {
      group_.finish(last);
    }
  }

  /// Waits until `member` has finished the call. Call it before finish(), or a member that has
  /// since left the communicator would be taken for lost.
  void awaitFinish(int member) const {
    group_.await(member, group_.part(member).finished.value, current_ + entriesPerCall_ - 1);
  }

  // gatherUp() and passDown() follow post() in a call across several hosts.

  /// Passes flags up the tree. The first member returns once all have posted, with all their flags.
  Flags gatherUp(const CallSignature& own) { return climb(own, nullptr); }

  /// Broadcasts the first member's `bytes` at `data` down the tree, and returns where to read them.
  const std::byte* passDown(const std::byte* data, size_t bytes);

 private:
  static constexpr int kFlagBits = 7;
  static constexpr Flags kAllFlags = (1U << kFlagBits) - 1;
  static constexpr size_t kPartialBytes = 16 * kKiB;

  // The offsets of the up and down entries from a call's first entry.
  static constexpr uint64_t kUp = 1;
  static constexpr uint64_t kDown = 2;

  uint64_t postNext(const CallSignature& signature, Flags flags) {
    mailbox_.post(next_, signature, history_ << kFlagBits | flags);
    if (signature.waiting != Waiting::forAll) {
      mailbox_.prepareFor(next_ + entriesPerCall_);
    }
    return std::exchange(next_, next_ + entriesPerCall_);
  }

  // Tells the mailbox that all members have met, unless one has left or differs, or may have posted
  // further calls. All members decide alike here, as Mailbox::noteMeeting() requires.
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

  /// Waits for `member`'s first entry, and then for the one at offset `further`, unless the first
  /// has one of kStops.
  Flags awaitFurther(int member, uint64_t further, const CallSignature& own);

  /// Whether this rank takes its own part of the input from its buffer, and not from its entry.
  bool readsOwnBuffer(const Call& call) const {
    return call.plainInput() && call.packedInput() && !call.aliased &&
           (isFlat() || !call.pattern().folds);
  }

  /// No other rank needs the input of the root of a gather or a reduce.
  size_t postedBytes(const Call& call) const {
    const bool isOnlyGetter = call.pattern().getters == Ranks::root && call.rank == call.root;
    return isOnlyGetter && readsOwnBuffer(call) ? 0 : call.inputCount() * call.reducer.elementSize;
  }

  void writeInput(const Call& call, std::byte* to, size_t bytes);
  void completeThroughLevels(const Call& call);

  /// Gathers the flags up the tree. With `folded`, each leader also folds the inputs of its group.
  Flags climb(const CallSignature& own, const Call* folded);

  /// Passes the flags and the first member's `data` down the tree. On the other members, it points
  /// `data` at the parent's copy.
  Flags descend(const CallSignature& own, Flags flags, const std::byte*& data, size_t bytes);
  void postDown(Flags flags, const std::byte* data, size_t bytes);

  ALLFOLD_API Flags meetThroughLevels(const CallSignature& own);
  ALLFOLD_API const std::byte* relayFrom(int root, const CallSignature& own, size_t bytes);

  HostGroup& group_;
  const HostTree& tree_;
  uint64_t entriesPerCall_;
  size_t capacity_;

  /// The number of the next call's first entry. current_ is this call's.
  uint64_t next_ = kFirstCount + 1;

  uint64_t current_;
  uint64_t early_ = 0;  // Calls from postEarly() that complete() has not yet run.
  uint32_t history_ = 0;
  Flags ownFlags_ = 0;
  Mailbox mailbox_;
  std::vector<const void*> payloads_;  // By member, as await() last found them.
  Scratch partials_;                   // A leader's partial results between its levels.
};

}  // namespace allfold::detail
