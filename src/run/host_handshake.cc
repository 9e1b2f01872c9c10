#include "run/host_handshake.h"

namespace allfold::detail {
namespace {

// In a small reduction on a flat host, each rank reads every peer's whole input, which saves one
// wait. These limit the total that it reads. The limit is higher when ranks outnumber cores, since
// a wait then costs more.
constexpr size_t kFlatHostBytes = 4 * kKiB;
constexpr size_t kOversubscribedHostBytes = 96 * kKiB;

// The limit on one rank's input on a host with levels, where a leader reads at most 15 inputs on
// each level.
constexpr size_t kLevelledBytes = 4 * kKiB;

// Up to this size, copying a whole input is quicker than leaving a block out of it.
constexpr size_t kMostBytesInOneCopy = 512;

size_t foldCapacityOf(const HostGroup& group, const HostTree& tree) {
  const size_t total = group.oversubscribed() ? kOversubscribedHostBytes : kFlatHostBytes;
  return tree.isFlat() ? std::min(32 * kKiB, total / static_cast<size_t>(group.size() - 1))
                       : kLevelledBytes;
}

}  // namespace

HostHandshake::HostHandshake(HostGroup& group, const HostTree& tree, bool hasOtherHosts)
    : group_(group),
      tree_(tree),
      entriesPerCall_(tree.isFlat() && !hasOtherHosts ? 1 : 3),
      capacity_(foldCapacityOf(group, tree)),
      current_(next_ - entriesPerCall_),
      mailbox_(group),
      payloads_(static_cast<size_t>(group.size())) {}

HostHandshake::~HostHandshake() {
  group_.ownMailbox().entriesUsed = std::min(next_ - (kFirstCount + 1), MailboxMemory::kEntries);
}

// Leaves out what only this rank needs, if it can read that from its buffer later.
inline void HostHandshake::writeInput(const Call& call, std::byte* to, size_t bytes) {
  if (!call.plainInput() || !call.packedInput()) {
    call.readAll(to);
    return;
  }
  if (bytes > kMostBytesInOneCopy && call.pattern().scatters() && readsOwnBuffer(call)) {
    const Slice own = call.inputBlock(call.rank);
    const size_t end = (own.offset + own.count) * call.reducer.elementSize;
    write(to, call.in, own.offset * call.reducer.elementSize);
    write(to + end, call.in + end, bytes - end);
  } else {
    write(to, call.in, bytes);
  }
}

// Flattened, because function calls between these small steps add a tenth to a small call's time.
[[gnu::flatten]] void HostHandshake::complete(const Call& call) {
  const CallSignature& own = call.signature;
  if (early_ > 0) {
    current_ = next_ - early_--;
    ownFlags_ = 0;
  } else {
    const size_t bytes = postedBytes(call);
    writeInput(call, reserve(bytes), bytes);
    post(own, 0);
  }
  // A call in which ranks run ahead bypasses the levels. Otherwise a sender that is a leader could
  // have to wait for the root, which may be waiting for that sender elsewhere.
  const bool runAhead = own.waiting == Waiting::forGivers;
  if (!isFlat() && !runAhead &&
      (call.pattern().folds || call.collective == Collective::broadcast)) {
    completeThroughLevels(call);
  } else if (call.gets()) {
    const void* ownInput = readsOwnBuffer(call) ? call.in : payloadOf(call.rank);
    throwUnlessAgreed(own, runAhead ? awaitEach(own) : meetAll(own));
    if (!isFlat() && !runAhead) {
      awaitEach(own);  // All have posted already. This only fills in payloads_.
    }
    payloads_[static_cast<size_t>(call.rank)] = ownInput;
    call.finishFrom(payloads_);
  } else if (!runAhead) {
    throwUnlessAgreed(own, meetAll(own));
  }
}

bool HostHandshake::postEarly(const Call& call) {
  const size_t bytes = postedBytes(call);
  if (!isFlat() || !mailbox_.hasRoom(next_, bytes)) {
    return false;
  }
  writeInput(call, mailbox_.reserve(next_, bytes), bytes);
  postNext(call.signature, 0);
  ++early_;
  return true;
}

bool HostHandshake::isReady() const {
  bool ready = true;
  group_.forEachPeer([&](int peer) { ready = ready && mailbox_.hasPosted(peer, next_ - early_); });
  return ready;
}

Agreement HostHandshake::compare(const CallSignature& own, int first, int end) {
  const int self = group_.rankOf(group_.index());
  Agreement verdict = Agreement::of(own, self);
  for (int member = first; member < end; ++member) {
    const uint32_t tag = mailbox_.await(member, current_).tag;
    CallSignature other = signatureOf(member);
    other.count = own.countsMayDiffer() && other.countsMayDiffer() ? own.count : other.count;
    const Agreement theirs = Agreement::of(other, group_.rankOf(member));
    if (tag >> kFlagBits != history_ && (tag & invalid) == 0) {
      Agreement pair = Agreement::of(own, self);
      pair.merge(theirs);
      const std::string what = pair.holds() || pair.refused()
                                   ? concat("ranks ", self, " and ", theirs.leastRank,
                                            " have made different collective calls")
                                   : std::string(reasonOf(pair.mismatch()));
      throw Error(ErrorCode::mismatch,
                  concat(what, ". Every rank must make every call, even if it has no data in it"),
                  theirs.leastRank);
    }
    verdict.merge(theirs);
  }
  return verdict;
}

HostHandshake::Flags HostHandshake::awaitFurther(int member, uint64_t further,
                                                 const CallSignature& own) {
  const Flags flags = await(member, own);
  return further == 0 || (flags & kStops) != 0 ? flags
                                               : mailbox_.await(member, current_ + further).tag;
}

// On each level, a leader folds its own value first and then its children's. The last fold is
// written into its up entry, which on the first member holds the final result.
HostHandshake::Flags HostHandshake::climb(const CallSignature& own, const Call* folded) {
  const int self = group_.index();
  const int levels = tree_.levelsLedBy(self);
  Flags flags = ownFlags_;
  if (levels == 0) {
    return flags;
  }
  const Form last = self == 0 ? Form::element : Form::partial;
  const size_t count = folded != nullptr ? folded->inputCount() : 0;
  std::byte* entry =
      mailbox_.reserve(current_ + kUp, count > 0 ? count * folded->reducer.sizeOf(last) : 0);
  std::array<const void*, HostTree::kMostChildren + 1> inputs{payloadOf(self)};
  for (int level = 0; level < levels; ++level) {
    size_t sources = 1;
    const uint64_t further = level == 0 ? 0 : kUp;
    tree_.forEachChild(self, level, [&](int child) {
      flags |= awaitFurther(child, further, own);
      if ((flags & kStops) == 0) {
        inputs[sources++] = mailbox_.payloadOf(child, current_ + further);
      }
    });
    if (count > 0 && (flags & kStops) == 0) {
      const bool isLast = level + 1 == levels;
      std::byte* out =
          isLast ? entry : partials_.reserve(2 * kPartialBytes) + level % 2 * kPartialBytes;
      folded->reducer.fold(out, isLast ? last : Form::partial, std::span(inputs).first(sources),
                           level == 0 ? Form::element : Form::partial, count);
      inputs.front() = out;
    }
  }
  mailbox_.post(current_ + kUp, {}, flags);
  return flags;
}

void HostHandshake::postDown(Flags flags, const std::byte* data, size_t bytes) {
  if (tree_.levelsLedBy(group_.index()) > 0) {
    if (std::byte* to = mailbox_.reserve(current_ + kDown, bytes); data != nullptr) {
      write(to, data, bytes);
    }
    mailbox_.post(current_ + kDown, {.count = bytes}, flags);
  }
}

HostHandshake::Flags HostHandshake::descend(const CallSignature& own, Flags flags,
                                            const std::byte*& data, size_t bytes) {
  if (group_.index() != 0 && (flags & kStops) == 0) {
    const int parent = tree_.parentOf(group_.index());
    flags |= awaitFurther(parent, kDown, own);
    data = (flags & kStops) == 0 ? mailbox_.payloadOf(parent, current_ + kDown) : nullptr;
  }
  postDown(flags, data, (flags & kStops) == 0 ? bytes : 0);
  return flags;
}

// If a rank differs or has left the call, the flags from the tree are incomplete, so every rank
// then reads every entry.
HostHandshake::Flags HostHandshake::meetThroughLevels(const CallSignature& own) {
  const std::byte* none = nullptr;
  const Flags flags = descend(own, climb(own, nullptr), none, 0);
  return (flags & kStops) == 0 ? flags : ownFlags_ | awaitEach(own);
}

[[gnu::noinline]] void HostHandshake::completeThroughLevels(const Call& call) {
  const CallSignature& own = call.signature;
  const bool folds = call.pattern().folds;
  Flags flags = climb(own, folds ? &call : nullptr);
  const std::byte* result = nullptr;
  if (group_.index() == 0 && (flags & kStops) == 0) {
    result = folds ? mailbox_.payloadOf(0, current_ + kUp) : payloadOf(call.root);
  }
  const size_t elementSize = call.reducer.elementSize;
  flags = descend(own, flags, result, (folds ? call.inputCount() : call.count) * elementSize);
  throwUnlessAgreed(own, flags);
  noteMeeting(own, flags);
  if (call.gets()) {
    call.write(call.outputBlock(0), result + call.startIn(0) * elementSize);
  }
}

// A member whose parent's group holds the root reads the root's own entry, so that the payload does
// not leave that group and come back.
const std::byte* HostHandshake::relayFrom(int root, const CallSignature& own, size_t bytes) {
  const int self = group_.index();
  const int level = tree_.levelsLedBy(self);
  const std::byte* payload = payloadOf(root);
  if (self != 0 && tree_.leaderOf(root, level) != tree_.leaderOf(self, level) &&
      (awaitFurther(tree_.parentOf(self), kDown, own) & kStops) == 0) {
    payload = mailbox_.payloadOf(tree_.parentOf(self), current_ + kDown);
  }
  postDown(0, payload, bytes);
  return payload;
}

// The first member posts its down entry only after all members have posted, so this is a meeting.
const std::byte* HostHandshake::passDown(const std::byte* data, size_t bytes) {
  if (group_.index() != 0) {
    const int parent = tree_.parentOf(group_.index());
    const Mailbox::Posted down = mailbox_.await(parent, current_ + kDown);
    data = down.payload;
    bytes = down.signature.count;
  }
  postDown(0, data, bytes);
  mailbox_.noteMeeting(current_, next_);
  return data;
}

}  // namespace allfold::detail
