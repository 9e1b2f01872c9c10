#include "shm/peer_buffers.h"

#include <cerrno>

#include "base/errors.h"

namespace allfold::detail {
namespace {

// The kernel pins each page before it copies it, which on Zen 5 makes a call 1.5 to 3 times slower
// than staging. That pays only in a scatter, whose root would stage all blocks by itself while the
// other ranks could each be reading their own.
bool gainsFromSingleCopy(const Call& call) {
  return call.collective == Collective::scatter && call.size > 3 &&
         call.count * call.reducer.elementSize >= 256 * kKiB;
}

/// `offer` has what holds for all ranks.
Access accessFor(const Pattern& pattern, const PeerBuffers::Offer& offer) {
  if (!offer.sharesOutput) {
    return offer.sharesInput  ? Access::sharedInputs
           : offer.isReadable ? Access::singleCopy
                              : Access::staged;
  }
  // The senders of a gather write side by side, while its root would read one block after another.
  const bool prefersWriting = pattern.getters == Ranks::root && !pattern.folds;
  return offer.sharesInput && !prefersWriting ? Access::shared : Access::sharedOutputs;
}

std::span<std::byte> outputOf(const Call& call) {
  return {call.out, call.outputCount() * call.reducer.elementSize};
}

}  // namespace

const PeerBuffers::Offer& PeerBuffers::offer(const Call& call) {
  own_ = {};
  const Heap& heap = group_.arena().heap();
  if (!heap.isAllowed() || !call.plainInput() || !call.plainOutput() || call.aliased ||
      !call.packedInput() || (hasOtherHosts_ && call.pattern().isPairwise())) {
    return own_;
  }
  const size_t inBytes = call.inputCount() * call.reducer.elementSize;
  own_.in = inBytes > 0 ? heap.find(call.in, inBytes) : 0;
  own_.sharesInput = inBytes == 0 || own_.in != 0;
  if (hasOtherHosts_) {
    return own_;
  }
  // In a reduce-scatter each rank makes its own result. And only the owner of an output knows where
  // its blocks of unequal lengths lie.
  if (!(call.pattern().folds && call.pattern().scatters()) && call.variable == nullptr) {
    own_.out = call.gets() ? heap.find(call.out, outputOf(call).size()) : 0;
    own_.sharesOutput = !call.gets() || own_.out != 0;
  }
  own_.isReadable = own_.in == 0 && hasSingleCopy() && gainsFromSingleCopy(call) &&
                    (inBytes == 0 || isReadable(call.in));
  own_.in = own_.isReadable ? addressOf(call.in) : own_.in;
  return own_;
}

Access PeerBuffers::expectedAccess(const Call& call) const {
  if (own_.isReadable && own_.out == 0) {
    return Access::singleCopy;
  }
  return own_.isHopeful() ? accessFor(call.pattern(), own_) : Access::staged;
}

// The kernel cannot pin every kind of memory, such as some that a GPU's driver maps.
bool PeerBuffers::isReadable(const std::byte* data) {
  std::byte first{};
  if (!hasSingleCopy() ||
      (data != lastReadable_ &&
       processes_[static_cast<size_t>(group_.index())].read(&first, addressOf(data), 1) != 0)) {
    return false;
  }
  lastReadable_ = data;
  return true;
}

Access PeerBuffers::accept(const Call& call, const std::function<const void*(int)>& offerOf) {
  const auto readOffer = [&](int peer) {
    Offer offer;
    std::memcpy(static_cast<void*>(&offer), offerOf(peer), sizeof(offer));
    return offer;
  };
  Offer common = own_;
  group_.forEachPeer([&](int peer) {
    const Offer offer = readOffer(peer);
    common.in |= offer.in;
    common.sharesInput = common.sharesInput && offer.sharesInput;
    common.sharesOutput = common.sharesOutput && offer.sharesOutput;
    common.isReadable = common.isReadable && offer.isReadable;
  });
  common.sharesInput = common.sharesInput && common.in != 0;  // A host may have no input at all.
  const Access access = accessFor(call.pattern(), common);
  buffers_.resize(static_cast<size_t>(group_.size()));
  group_.forEachPeer([&](int peer) {
    const Offer offer = readOffer(peer);
    const auto resolve = [&](bool isUsed, Heap::Handle handle) {
      return isUsed && handle != 0 ? group_.resolve(peer, handle) : nullptr;
    };
    buffers_[static_cast<size_t>(peer)] = {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's address.
        offer.isReadable ? reinterpret_cast<std::byte*>(offer.in)
                         : resolve(readsInputs(access), offer.in),
        resolve(writesOutputs(access), offer.out)};
  });
  return access;
}

void PeerBuffers::checkOutput(const Call& call) const {
  if (own_.out != 0) {
    group_.arena().heap().throwIfWithdrawn(outputOf(call));
  }
}

void PeerBuffers::withdraw(const Call& call) {
  if (own_.out != 0) {
    group_.arena().heap().withdraw(outputOf(call));
  }
}

void PeerBuffers::read(int member, void* to, const void* from, size_t bytes) const {
  const int error = processes_[static_cast<size_t>(member)].read(to, addressOf(from), bytes);
  group_.checkReads();
  if (error == ESRCH) {
    throw Error(ErrorCode::remote, concat("rank ", member, " has died"), member);
  }
  if (error != 0) {
    throw reworded(systemError(concat("read the buffer of rank ", member), error), "",
                   "; ALLFOLD_SINGLE_COPY=0 avoids that");
  }
}

}  // namespace allfold::detail
