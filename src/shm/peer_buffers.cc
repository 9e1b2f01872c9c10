#include "shm/peer_buffers.h"

#include <cerrno>

#include "base/errors.h"

namespace allfold::detail {
namespace {

// Where only one side has work, staging lets the two share it, and is the faster. The kernel's copy
// pins each page first, and wins where a rank would otherwise copy twice as much as it must.
bool gainsFromSingleCopy(const Call& call, const HostGroup& group) {
  const Pattern& pattern = call.pattern();
  const size_t bytes = call.count * call.reducer.elementSize;
  if (pattern.folds || bytes < 256 * kKiB) {
    return false;
  }
  // For two ranks, staging wins with string stores, and streams the largest blocks faster.
  return call.size > 2 ? pattern.scatters()
                       : pattern.givers == pattern.getters && bytes < 8 * kMiB &&
                             !group.arena().hasFastStringStores();
}

}  // namespace

PeerBuffers::Offer PeerBuffers::offer(const Call& call) {
  allocation_ = nullptr;
  if (!call.plainInput() || !call.plainOutput() || call.aliased || !call.packedInput()) {
    return {};
  }
  const size_t bytes = call.count * call.reducer.elementSize;
  if (const auto* found = call.pattern().foldsForAll() ? shared_.find(call.in, bytes) : nullptr;
      found != nullptr && shared_.find(call.out, bytes) == found) {
    allocation_ = found;
    const uintptr_t start = addressOf(found->part(group_.index()));
    return {found->id, addressOf(call.in) - start, addressOf(call.out) - start};
  }
  return hasSingleCopy() && gainsFromSingleCopy(call, group_) &&
                 (call.inputCount() == 0 || isReadable(call.in))
             ? Offer{Offer::kSingleCopy, addressOf(call.in), addressOf(call.out)}
             : Offer{};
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

bool PeerBuffers::accept(const Call& call, const Offer& own,
                         const std::function<const void*(int)>& offerOf) {
  offers_.resize(static_cast<size_t>(group_.size()));
  const size_t bytes = call.count * call.reducer.elementSize;
  bool alike = true;
  group_.forEachPeer([&](int peer) {
    Offer& offer = offers_[static_cast<size_t>(peer)];
    std::memcpy(static_cast<void*>(&offer), offerOf(peer), sizeof(offer));
    alike = alike && offer.kind == own.kind;
    if (alike && allocation_ != nullptr &&
        !(allocation_->holds(offer.in, bytes) && allocation_->holds(offer.out, bytes))) {
      throw Error(ErrorCode::remote, concat("rank ", peer, " gave an impossible offset"), peer);
    }
  });
  return alike;
}

void PeerBuffers::withdraw(const Call& call) {
  if (const auto memory = allocation_ != nullptr ? allocation_->lifetime.lock() : nullptr) {
    memory->ownPart.replace(allocation_->part(group_.index()),
                            {call.out, call.count * call.reducer.elementSize});
  }
}

std::byte* PeerBuffers::bufferOf(int member, Space space) const {
  const Offer& offer = offers_[static_cast<size_t>(member)];
  const uint64_t where = space == Space::input ? offer.in : offer.out;
  if (allocation_ != nullptr) {
    return allocation_->part(member) + where;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's address.
  return reinterpret_cast<std::byte*>(where);
}

// A rank says that it has failed before its caller can reuse the buffer.
void PeerBuffers::read(int member, void* to, const void* from, size_t bytes) const {
  const int error = processes_[static_cast<size_t>(member)].read(to, addressOf(from), bytes);
  group_.throwIfFailed();
  if (error == ESRCH) {
    throw Error(ErrorCode::remote, concat("rank ", member, " has died"), member);
  }
  if (error != 0) {
    throw reworded(systemError(concat("read the buffer of rank ", member), error), "",
                   "; ALLFOLD_SINGLE_COPY=0 avoids that");
  }
}

}  // namespace allfold::detail
