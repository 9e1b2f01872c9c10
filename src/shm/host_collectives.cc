// Small calls are one-shot: every rank copies its input beside its description, and each computes
// the whole result. Large ones are two-shot, chunk by chunk: a rank stages the shares that others
// fold, folds its own out of their slots, and collects the rest.
#include "shm/host_collectives.h"

#include <algorithm>

#include "reduce/copy.h"

namespace allfold::detail {
namespace {

// Folded and copied on while it is in L1.
constexpr size_t kBlockBytes = Reduction::kMaxElementSize;

// What one rank stages for another at a time. The chunks in flight stay in L2.
constexpr size_t kSliceBytes = 64 * kKiB;

size_t chunksFor(size_t count, size_t perChunk) {
  return (count + perChunk - 1) / perChunk;
}

}  // namespace

HostCollectives::HostCollectives(const HostGroup& group)
    : group_(group), shares_(static_cast<size_t>(group.size())), sources_(shares_.size()) {
  const auto peers = static_cast<size_t>(group.size() - 1);
  // One-shot reads every peer's whole input to save one wait, which costs more without a core each.
  oneShotBytes_ = std::min(Cell::kPayloadBytes, (group.crowded() ? 96 : 8) * kKiB / peers);
  sliceBytes_ = std::min(kSliceBytes, HostPart::kSlotBytes / peers / kApart * kApart);
  copies_.reserve(peers);
}

void HostCollectives::open(const Description& description, const void* payload, size_t bytes) {
  Cell& cell = group_.own().cells[++calls_ % 2];
  // The polled line is written last and at once, so that the peers take it away only once.
  if (bytes > Cell::kInlineBytes) {
    copyBytes(cell.payload.data() + Cell::kInlineBytes,
              static_cast<const std::byte*>(payload) + Cell::kInlineBytes,
              bytes - Cell::kInlineBytes);
  }
  copyBytes(cell.payload.data(), payload, std::min(bytes, Cell::kInlineBytes));
  cell.description = description;
  group_.publish(cell.call, calls_);

  bool agreed = description.kind != Description::refused;
  group_.forEachPeer([&](int peer) {
    group_.await(peer, cellOf(peer).call, calls_);
    agreed = agreed && cellOf(peer).description == description;
  });
  if (!agreed) {
    Agreement verdict = Agreement::of(description, group_.index());
    group_.forEachPeer(
        [&](int peer) { verdict.merge(Agreement::of(cellOf(peer).description, peer)); });
    throw Dispute(verdict);
  }
}

void HostCollectives::run(const Call& call) {
  if (call.inputBytes(group_.size()) <= oneShotBytes_) {
    oneShot(call);
  } else if (call.collective == Collective::allreduce) {
    allreduce(call);
  } else if (call.collective == Collective::allgather || call.collective == Collective::broadcast) {
    gather(call);
  } else {
    divide(call);
    stageShares(call, 0);
    open(call.description);
    twoShot(call, true);
  }
}

void HostCollectives::oneShot(const Call& call) {
  const int self = group_.index();
  open(call.description, call.in, call.contributes(self) ? call.inputBytes(group_.size()) : 0);
  for (int member = 0; member < group_.size(); ++member) {
    sources_[static_cast<size_t>(member)] =
        member == self ? call.in : cellOf(member).payload.data();
  }
  call.finishFrom(sources_, self);
}

SharedLocation HostCollectives::locationOf(int member) const {
  SharedLocation location;
  std::memcpy(static_cast<void*>(&location), cellOf(member).payload.data(), sizeof(location));
  return location;
}

// A rank with ordinary buffers stages its first chunk before the first exchange, which then costs
// no extra wait. One with shared buffers hopes that the others have them too.
void HostCollectives::allreduce(const Call& call) {
  divide(call);
  SharedLocation own;
  const Allocation* shared =
      sharedBuffers_.find(group_.index(), call.in, call.out, call.bytes(), own);
  if (shared == nullptr) {
    stageShares(call, 0);
  }
  open(call.description, &own, sizeof(own));

  bool alike = true;
  group_.forEachPeer(
      [&](int peer) { alike = alike && locationOf(peer).allocation == own.allocation; });
  if (alike && shared != nullptr) {
    foldSharedBuffers(call, *shared);
    return;
  }
  if (shared != nullptr) {
    stageShares(call, 0);
  }
  twoShot(call, alike);
}

void HostCollectives::foldSharedBuffers(const Call& call, const Allocation& allocation) {
  const size_t elementSize = call.reducer.elementSize;
  const Slice mine = shares_[static_cast<size_t>(group_.index())];
  const size_t skip = mine.offset * elementSize;
  copies_.clear();
  sources_[static_cast<size_t>(group_.index())] = call.in + skip;
  group_.forEachPeer([&](int peer) {
    const SharedLocation location = locationOf(peer);
    if (!allocation.holds(location.in, call.bytes()) ||
        !allocation.holds(location.out, call.bytes())) {
      throw Error(ErrorCode::remote, concat("rank ", peer, " gave an impossible offset"), peer);
    }
    sources_[static_cast<size_t>(peer)] = allocation.part(peer) + location.in + skip;
    copies_.push_back(allocation.part(peer) + location.out + skip);
  });
  foldAndSpread(call.reducer, call.out + skip, mine.count);
  group_.publish(group_.own().consumed.value, ++chunks_);
  awaitPeers(&HostPart::consumed, chunks_);
}

// Block by block, so that the copies read the result from L1. They mostly overwrite the sources,
// so each claims the block that is folded next.
void HostCollectives::foldAndSpread(const Reducer& reducer, std::byte* out, size_t count) {
  const size_t step = kBlockBytes / reducer.elementSize;
  for (size_t done = 0; done < count; done += step) {
    const size_t length = std::min(step, count - done);
    const size_t bytes = length * reducer.elementSize;
    const size_t skip = done * reducer.elementSize;
    const size_t left = (count - done - length) * reducer.elementSize;
    reducer.fold(out + skip, sources_, length);
    for (std::byte* copy : copies_) {
      copyBytes(copy + skip, out + skip, bytes, {copy + skip + bytes, left});
    }
    for (const void*& source : sources_) {
      source = static_cast<const std::byte*>(source) + bytes;
    }
  }
}

// Staging runs a chunk ahead and collecting a chunk behind, so that a rank seldom waits for what a
// peer is doing at that moment.
template <typename Stage, typename Consume, typename Collect>
void HostCollectives::pipeline(size_t chunks, bool firstChunkStaged, Stage stage, Consume consume,
                               Collect collect) {
  HostPart& own = group_.own();
  if (!firstChunkStaged) {
    group_.publish(own.staged.value, chunks_ + 1);
  }
  for (size_t chunk = 0; chunk <= chunks; ++chunk) {
    if (chunk + 1 < chunks) {
      stage(chunk + 1);
      group_.publish(own.staged.value, chunks_ + chunk + 2);
    }
    if (chunk < chunks) {
      if (chunk > 0 || !firstChunkStaged) {
        awaitPeers(&HostPart::staged, chunks_ + chunk + 1);
      }
      consume(chunk);
      group_.publish(own.consumed.value, chunks_ + chunk + 1);
    }
    if (chunk > 0) {
      awaitPeers(&HostPart::consumed, chunks_ + chunk);
      collect(chunk - 1);
    }
  }
  chunks_ += chunks;
}

void HostCollectives::awaitPeers(Counter HostPart::* counter, uint64_t value) const {
  group_.forEachPeer(
      [&](int peer) { group_.await(peer, (group_.part(peer).*counter).value, value); });
}

std::byte* HostCollectives::slot(int member, size_t chunk) const {
  return group_.part(member).slots[chunk % HostPart::kSlots].data();
}

void HostCollectives::twoShot(const Call& call, bool firstChunkStaged) {
  const size_t longest = std::ranges::max(shares_, {}, &Slice::count).count;
  pipeline(
      chunksFor(longest, sliceCount(call)), firstChunkStaged,
      [&](size_t chunk) { stageShares(call, chunk); },
      [&](size_t chunk) { foldShare(call, chunk); },
      [&](size_t chunk) { collectShares(call, chunk); });
}

size_t HostCollectives::sliceCount(const Call& call) const {
  return sliceBytes_ / call.reducer.elementSize;
}

void HostCollectives::divide(const Call& call) {
  const Partition parts(call.count, group_.size(), call.reducer.elementSize);
  for (size_t member = 0; member < shares_.size(); ++member) {
    shares_[member] = call.collective == Collective::reduceScatter
                          ? Slice{member * call.count, call.count}
                          : parts.slice(static_cast<int>(member));
  }
}

Slice HostCollectives::share(const Call& call, size_t chunk, int member) const {
  const Slice whole = shares_[static_cast<size_t>(member)];
  const size_t done = std::min(chunk * sliceCount(call), whole.count);
  return {whole.offset + done, std::min(sliceCount(call), whole.count - done)};
}

// Where `member` stages its share for `folder`, and where it later finds the result. Writing the
// result over the operand keeps the line with the core that has just fetched it.
std::byte* HostCollectives::inbox(int member, size_t chunk, int folder) const {
  return slot(member, chunk) +
         static_cast<size_t>(folder > member ? folder - 1 : folder) * sliceBytes_;
}

void HostCollectives::stageShares(const Call& call, size_t chunk) const {
  const size_t elementSize = call.reducer.elementSize;
  group_.forEachPeer([&](int peer) {
    const Slice theirs = share(call, chunk, peer);
    copyBytes(inbox(group_.index(), chunk, peer), call.in + theirs.offset * elementSize,
              theirs.count * elementSize);
  });
}

void HostCollectives::foldShare(const Call& call, size_t chunk) {
  const int self = group_.index();
  const Slice mine = share(call, chunk, self);
  const size_t skip = mine.offset * call.reducer.elementSize;
  copies_.clear();
  sources_[static_cast<size_t>(self)] = call.in + skip;
  group_.forEachPeer([&](int peer) {
    std::byte* staged = inbox(peer, chunk, self);
    sources_[static_cast<size_t>(peer)] = staged;
    if (call.collective == Collective::allreduce) {
      copies_.push_back(staged);
    }
  });
  std::byte* out = nullptr;
  if (call.collective == Collective::reduceScatter) {
    out = call.out + (skip - static_cast<size_t>(self) * call.bytes());
  } else if (call.collective == Collective::reduce && self != call.root) {
    out = inbox(call.root, chunk, self);
  } else {
    out = call.out + skip;
  }
  foldAndSpread(call.reducer, out, mine.count);
}

void HostCollectives::collectShares(const Call& call, size_t chunk) const {
  if (call.collective == Collective::reduceScatter ||
      (call.collective == Collective::reduce && group_.index() != call.root)) {
    return;
  }
  const size_t elementSize = call.reducer.elementSize;
  group_.forEachPeer([&](int peer) {
    const Slice theirs = share(call, chunk, peer);
    const size_t bytes = theirs.count * elementSize;
    std::byte* to = call.out + theirs.offset * elementSize;
    const std::byte* from = inbox(group_.index(), chunk, peer);
    constexpr size_t kAhead = kKiB;  // This rank stages into these lines again soon.
    copyBytes(to, from, bytes, std::span(from, bytes).subspan(std::min(kAhead, bytes)));
  });
}

// allgather and broadcast: contributors stage their input, and everyone copies it out.
void HostCollectives::gather(const Call& call) {
  const int self = group_.index();
  const size_t total = call.bytes();
  const auto length = [&](size_t chunk) {
    return std::min(sliceBytes_, total - chunk * sliceBytes_);
  };
  const auto stage = [&](size_t chunk) {
    if (call.contributes(self)) {
      copyBytes(slot(self, chunk), call.in + chunk * sliceBytes_, length(chunk));
    }
  };
  const auto consume = [&](size_t chunk) {
    for (int member = 0; member < group_.size(); ++member) {
      const size_t block =
          call.collective == Collective::allgather ? static_cast<size_t>(member) : 0;
      if (call.contributes(member)) {
        copyBytes(call.out + block * total + chunk * sliceBytes_,
                  member == self ? call.in + chunk * sliceBytes_ : slot(member, chunk),
                  length(chunk));
      }
    }
  };
  stage(0);
  open(call.description);
  pipeline(chunksFor(total, sliceBytes_), true, stage, consume, [](size_t /*chunk*/) {});
}

}  // namespace allfold::detail
