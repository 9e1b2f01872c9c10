// Small calls are one-shot: every rank copies its input beside its description, and each computes
// the whole result. Large ones are two-shot, chunk by chunk: a rank stages the shares that others
// fold, folds its own out of their slots, and collects the rest.
#include "shm/host_collectives.h"

#include <algorithm>

#include "reduce/copy.h"

namespace allfold::detail {
namespace {

// What one rank stages for another at a time. The chunks in flight stay in L2.
constexpr size_t kSliceBytes = 32 * kKiB;

// One-shot reads every peer's whole input, up to this in all, to save one wait. A wait costs more
// without a core for each rank.
constexpr size_t kOneShotBytes = 4 * kKiB;
constexpr size_t kCrowdedOneShotBytes = 96 * kKiB;

/// Whether `member` needs the slices that others fold.
bool collects(const Call& call, int member) {
  return call.collective != Collective::reduceScatter && call.hasOutput(member);
}

size_t chunksFor(size_t count, size_t perChunk) {
  return (count + perChunk - 1) / perChunk;
}

}  // namespace

HostCollectives::HostCollectives(const HostGroup& group)
    : group_(group), shares_(static_cast<size_t>(group.size())), sources_(shares_.size()) {
  const auto peers = static_cast<size_t>(group.size() - 1);
  oneShotBytes_ = std::min(Cell::kPayloadBytes,
                           (group.crowded() ? kCrowdedOneShotBytes : kOneShotBytes) / peers);
  sliceBytes_ = std::min(kSliceBytes, HostPart::kSlotBytes / peers / kApart * kApart);
  copies_.reserve(peers);
}

Cell& HostCollectives::nextCell() const {
  return group_.own().cells[(calls_ + 1) % 2];
}

void HostCollectives::open(const Description& description, const void* payload, size_t bytes) {
  Cell& cell = nextCell();
  ++calls_;
  // The polled line is written last and at once, so that the peers take it away only once.
  if (bytes > Cell::kInlineBytes) {
    copyBytes(cell.payload.data() + Cell::kInlineBytes, advanced(payload, Cell::kInlineBytes),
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
  // The peers are done with the other cell. Taking its lines back now spares the next call, if it
  // is like this one, a trip between the cores.
  const auto* next = reinterpret_cast<const std::byte*>(&nextCell());
  const size_t used = offsetof(Cell, payload) + std::min(bytes, kOneShotBytes);
  for (size_t offset = 0; offset < used; offset += kCacheLineBytes) {
    claimLine(next + offset);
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
  const void* own = call.in;
  const size_t count = call.contributes(self) ? call.inputCount(group_.size()) : 0;
  if (!call.plainInput()) {
    own = nextCell().payload.data();
    call.read(nextCell().payload.data(), {0, count});
  }
  open(call.description, own, count * call.reducer.elementSize);
  for (int member = 0; member < group_.size(); ++member) {
    sources_[static_cast<size_t>(member)] = member == self ? own : cellOf(member).payload.data();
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
      call.plainInput() && call.plainOutput()
          ? sharedBuffers_.find(group_.index(), call.in, call.out, call.bytes(), own)
          : nullptr;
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
  group_.forEachPeer([&](int peer) {
    const SharedLocation location = locationOf(peer);
    if (!allocation.holds(location.in, call.bytes()) ||
        !allocation.holds(location.out, call.bytes())) {
      throw Error(ErrorCode::remote, concat("rank ", peer, " gave an impossible offset"), peer);
    }
    sources_[static_cast<size_t>(peer)] = allocation.part(peer) + location.in + skip;
    copies_.push_back(allocation.part(peer) + location.out + skip);
  });
  foldAndSpread(call, mine);
  group_.publish(group_.own().consumed.value, ++chunks_);
  awaitPeers(&HostPart::consumed, chunks_);
}

// Block by block, so that the copies read the result from L1. They mostly overwrite the sources,
// so each claims the block that is folded next. The first also fetches this rank's input.
void HostCollectives::foldAndSpread(const Call& call, Slice mine) {
  const int self = group_.index();
  const size_t elementSize = call.reducer.elementSize;
  const size_t step = kBlockBytes / elementSize;
  const size_t outOffset =
      mine.offset -
      (call.collective == Collective::reduceScatter ? static_cast<size_t>(self) * call.count : 0);
  const size_t end =
      shares_[static_cast<size_t>(self)].offset + shares_[static_cast<size_t>(self)].count;
  const bool keeps = call.hasOutput(self);
  const bool inPlace = keeps && call.plainOutput();
  Block block;
  for (size_t done = 0; done < mine.count; done += step) {
    const size_t length = std::min(step, mine.count - done);
    const size_t bytes = length * elementSize;
    const size_t skip = done * elementSize;
    if (call.plainInput()) {
      sources_[static_cast<size_t>(self)] = call.in + mine.offset * elementSize + skip;
    } else {
      call.read(&block, {mine.offset + done, length});
      sources_[static_cast<size_t>(self)] = &block;
    }
    // A result that cannot go straight to the output saves a copy by going to a peer first.
    std::byte* result = copies_.empty() ? block.bytes.data() : copies_.front() + skip;
    result = inPlace ? call.out + outOffset * elementSize + skip : result;
    call.reducer.fold(result, sources_, length);
    Prefetch ahead;
    if (const size_t later = mine.offset + done + 2 * step; later < end && call.plainInput()) {
      ahead.read = {call.in + later * elementSize, (end - later) * elementSize};
    }
    for (std::byte* copy : copies_) {
      ahead.claim = {copy + skip + bytes, mine.count * elementSize - skip - bytes};
      copyBytes(copy + skip, result, bytes, ahead);
      ahead.read = {};
    }
    if (keeps && !inPlace) {
      call.write({outOffset + done, length}, result);
    }
    for (const void*& source : sources_) {
      source = advanced(source, bytes);
    }
  }
}

// For a view that is reduced in place and has long runs: they are folded where they lie, so that
// it takes no more passes than a contiguous buffer.
void HostCollectives::foldRunsAndSpread(const Call& call, Slice mine) {
  const size_t elementSize = call.reducer.elementSize;
  const size_t step = kBlockBytes / elementSize;
  const Reducer::Kernel kernel = call.reducer.kernel(Form::element, Form::element);
  const DefaultFloatModes modes;
  for (size_t done = 0; done < mine.count; done += step) {
    const Slice block{mine.offset + done, std::min(step, mine.count - done)};
    call.outLayout->forEachRun(block, [&](std::byte* run, size_t count) {
      sources_[static_cast<size_t>(group_.index())] = run;
      kernel(call.reducer, run, sources_.data(), sources_.size(), count);
      for (const void*& source : sources_) {
        source = advanced(source, count * elementSize);
      }
    });
    for (std::byte* copy : copies_) {
      call.read(copy + done * elementSize, block);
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
  group_.forEachPeer(
      [&](int peer) { call.read(inbox(group_.index(), chunk, peer), share(call, chunk, peer)); });
}

void HostCollectives::foldShare(const Call& call, size_t chunk) {
  const int self = group_.index();
  copies_.clear();
  group_.forEachPeer([&](int peer) {
    sources_[static_cast<size_t>(peer)] = inbox(peer, chunk, self);
    if (collects(call, peer)) {
      copies_.push_back(inbox(peer, chunk, self));
    }
  });
  const bool byRuns = call.collective == Collective::allreduce && call.outLayout != nullptr &&
                      call.outLayout == call.inLayout && call.converter == nullptr &&
                      call.outLayout->runBytes() >= 4 * kCacheLineBytes &&
                      sources_.size() <= kKernelSources;
  if (byRuns) {
    foldRunsAndSpread(call, share(call, chunk, self));
  } else {
    foldAndSpread(call, share(call, chunk, self));
  }
}

void HostCollectives::collectShares(const Call& call, size_t chunk) const {
  if (!collects(call, group_.index())) {
    return;
  }
  group_.forEachPeer([&](int peer) {
    const Slice theirs = share(call, chunk, peer);
    const std::span from(inbox(group_.index(), chunk, peer),
                         theirs.count * call.reducer.elementSize);
    constexpr size_t kAhead = kKiB;  // Claimed, since this rank stages into these lines again soon.
    call.write(theirs, from.data(), {from.subspan(std::min(kAhead, from.size()))});
  });
}

// allgather and broadcast: contributors stage their input, and everyone copies it out.
void HostCollectives::gather(const Call& call) {
  const int self = group_.index();
  const size_t step = sliceCount(call);
  const auto piece = [&](size_t chunk, int block) {
    return Slice{static_cast<size_t>(block) * call.count + chunk * step,
                 std::min(step, call.count - chunk * step)};
  };
  const auto stage = [&](size_t chunk) {
    if (call.contributes(self)) {
      call.read(slot(self, chunk), piece(chunk, 0));
    }
  };
  const auto consume = [&](size_t chunk) {
    for (int member = 0; member < group_.size() && call.hasOutput(self); ++member) {
      if (call.contributes(member)) {
        // In place, the rank's own block then needs no copy.
        const bool direct = member == self && call.plainInput();
        call.write(
            piece(chunk, call.collective == Collective::allgather ? member : 0),
            direct ? call.in + chunk * step * call.reducer.elementSize : slot(member, chunk));
      }
    }
  };
  stage(0);
  open(call.description);
  pipeline(chunksFor(call.count, step), true, stage, consume, [](size_t /*chunk*/) {});
}

}  // namespace allfold::detail
