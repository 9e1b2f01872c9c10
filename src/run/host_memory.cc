#include "run/host_memory.h"

#include <algorithm>

#include "run/compressed_step.h"
#include "shm/store_choice.h"

namespace allfold::detail {
namespace {

// An output that is this large would not stay in the cache, so it is written with streaming stores.
constexpr size_t kStreamedOutput = 16 * kMiB;

// A shorter call is over before a thread has woken, and a shorter part costs more to hand over.
constexpr size_t kLeastThreadedCall = kMiB;
constexpr size_t kLeastPart = 8 * kKiB;
constexpr size_t kLargestPart = 256 * kKiB;  // So that a thread that comes late still finds some.
constexpr size_t kMostThreadedOperands = 16;

/// Where the rank's input is two blocks on, which may be in its piece of the next segment.
std::span<const std::byte> laterInput(const Call& call, const Operands& operands, size_t total,
                                      size_t later) {
  const size_t offset = later < operands.count ? operands.inputOffset + later
                                               : operands.nextInputOffset + later - operands.count;
  const size_t size = call.reducer.elementSize;
  return offset < total ? std::span(call.in + offset * size, (total - offset) * size)
                        : std::span<const std::byte>();
}

/// What the lane of an allreduce stages next in the place of this piece. It is worth fetching
/// early, since a large input comes from main memory.
std::span<const std::byte> inputStagedNext(const Call& call, const Operands& operands) {
  const size_t next = operands.position + operands.lookahead;
  const size_t size = call.reducer.elementSize;
  return call.pattern().foldsForAll() && call.plainInput() && next < call.count
             ? std::span(call.in + next * size, (call.count - next) * size)
             : std::span<const std::byte>();
}

// Folds into the first output and copies the result to the others, one L1-sized block at a time.
// The copies mostly overwrite the sources, so each prefetches the next block for writing. The first
// copy also prefetches this rank's input.
void foldAndSpread(const Call& call, const Reducer& reducer, const Operands& operands,
                   bool fromView, bool toView) {
  const Step& step = operands.step;
  const size_t inSize = reducer.sizeOf(step.from);
  const size_t outSize = reducer.sizeOf(step.to);
  const size_t perBlock = kBlockBytes / std::max(inSize, outSize);
  const std::span<std::byte*> outs = operands.outs.subspan(toView ? 1 : 0);
  const size_t total = call.inputCount();
  Block in;
  Block out;
  for (size_t done = 0; done < operands.count; done += perBlock) {
    const size_t length = std::min(perBlock, operands.count - done);
    const size_t bytes = length * outSize;
    const size_t skip = done * outSize;
    if (fromView) {
      call.read(&in, {operands.inputOffset + done, length});
      *operands.input = &in;
    }
    std::byte* result = outs.empty() ? out.bytes.data() : outs.front() + skip;
    reducer.fold(result, step.to, operands.sources, step.from, length);
    Prefetch ahead;
    if (operands.input != nullptr && !fromView) {
      ahead.read = laterInput(call, operands, total, done + 2 * perBlock);
    }
    for (size_t index = 1; index < outs.size(); ++index) {
      ahead.claim = {outs[index] + skip + bytes, operands.count * outSize - skip - bytes};
      copyBytes(outs[index] + skip, result, bytes, ahead);
      ahead.read = {};
    }
    if (toView) {
      call.write({operands.outputOffset.value_or(0) + done, length}, result);
    }
    for (const void*& source : operands.sources) {
      source = advanced(source, length * inSize);
    }
  }
}

// For a view that is reduced in place and has long runs: they are folded where they lie, so that
// it takes no more passes than a contiguous buffer.
void foldRunsAndSpread(const Call& call, const Reducer& reducer, const Operands& operands) {
  const size_t size = reducer.elementSize;
  const size_t perBlock = kBlockBytes / size;
  const Reducer::Kernel kernel = reducer.kernel(Form::element, Form::element);
  const DefaultFloatModes modes;
  for (size_t done = 0; done < operands.count; done += perBlock) {
    const Slice block{operands.outputOffset.value_or(0) + done,
                      std::min(perBlock, operands.count - done)};
    call.outLayout->forEachRun(block, [&](std::byte* run, size_t count) {
      *operands.input = run;
      kernel(reducer, run, operands.sources.data(), operands.sources.size(), count);
      for (const void*& source : operands.sources) {
        source = advanced(source, count * size);
      }
    });
    for (std::byte* copy : operands.outs.subspan(1)) {
      call.read(copy + done * size, block);
    }
  }
}

Stores storesFor(const Call& call, const Operands& operands) {
  const Place& to = operands.step.outs.front();
  // A peer writes only to outputs with equal blocks.
  const size_t blocks = call.pattern().gathers() ? static_cast<size_t>(call.size) : 1;
  const size_t outputCount = to.member == Place::kOwn ? call.outputCount() : blocks * call.count;
  if (to.space == Space::output && !call.pattern().folds &&
      outputCount * call.reducer.elementSize >= kStreamedOutput) {
    return Stores::streaming;
  }
  if (to.space == Space::slot || to.member != Place::kOwn) {
    return operands.storesForPeers;
  }
  // A reply in this rank's slot is copied with ordinary stores, which can prefetch as they go.
  static const Stores usual = hasFastStringStores() ? Stores::string : Stores::ordinary;
  return operands.step.sources.front().isOwn(Space::slot) ? Stores::ordinary : usual;
}

void copyPlain(const Call& call, const Reducer& reducer, const Operands& operands) {
  const std::span from(static_cast<const std::byte*>(operands.sources.front()),
                       operands.count * reducer.sizeOf(operands.step.from));
  std::byte* to = operands.outs.front();
  if (const Stores stores = storesFor(call, operands);
      stores != Stores::ordinary && from.size() >= StoreChoice::kLeastBytes && from.data() != to) {
    copyWith(stores, to, from.data(), from.size());
    return;
  }
  Prefetch ahead;
  // A reply is prefetched for writing, since the rank stages into those lines again soon.
  if (operands.step.sources.front().isOwn(Space::slot)) {
    ahead.claim = from.subspan(std::min(kKiB, from.size()));
    ahead.read = inputStagedNext(call, operands);
  }
  copyBytes(to, from.data(), from.size(), ahead);
}

void copy(const Call& call, const Reducer& reducer, const Operands& operands, bool fromView,
          bool toView) {
  const size_t count = operands.count;
  if (fromView && toView) {
    const size_t perBlock = kBlockBytes / reducer.elementSize;
    Block block;
    for (size_t done = 0; done < count; done += perBlock) {
      const size_t length = std::min(perBlock, count - done);
      call.read(&block, {operands.inputOffset + done, length});
      call.write({operands.outputOffset.value_or(0) + done, length}, &block);
    }
  } else if (fromView) {
    call.read(operands.outs.front(), {operands.inputOffset, count});
  } else if (toView) {
    call.write({operands.outputOffset.value_or(0), count}, operands.sources.front());
  } else {
    copyPlain(call, reducer, operands);
  }
}

void runStep(const Call& call, const Reducer& reducer, const Operands& operands) {
  const bool fromView = operands.input != nullptr && !call.plainInput();
  const bool toView = operands.outputOffset && !call.plainOutput();
  if (!operands.step.folds) {
    copy(call, reducer, operands, fromView, toView);
  } else if (!fromView && !toView && operands.outs.size() == 1) {
    reducer.fold(operands.outs.front(), operands.step.to, operands.sources, operands.step.from,
                 operands.count);
  } else if (fromView && toView && call.outLayout != nullptr && call.outLayout == call.inLayout &&
             call.converter == nullptr && call.outLayout->runBytes() >= 4 * kCacheLineBytes &&
             operands.sources.size() <= kKernelSources) {
    foldRunsAndSpread(call, reducer, operands);
  } else {
    foldAndSpread(call, reducer, operands, fromView, toView);
  }
}

// Results that are written over sources of another size would run into the next part.
bool canBeCut(const Call& call, const Reducer& reducer, const Operands& operands) {
  return operands.count * reducer.elementSize >= 2 * kLeastPart &&
         call.count * reducer.elementSize >= kLeastThreadedCall && reducer.builtin &&
         call.plainInput() && call.plainOutput() &&
         std::max(operands.sources.size(), operands.outs.size()) <= kMostThreadedOperands &&
         (operands.outs.size() == 1 ||
          reducer.sizeOf(operands.step.from) == reducer.sizeOf(operands.step.to));
}

// Each element's result depends on nothing but its own values, so the cuts change no bit.
void runSlice(const Call& call, const Reducer& reducer, const Operands& whole, Slice slice) {
  std::array<const void*, kMostThreadedOperands> sources{};
  std::array<std::byte*, kMostThreadedOperands> outs{};
  Operands part = whole;
  part.count = slice.count;
  part.sources = std::span(sources).first(whole.sources.size());
  part.outs = std::span(outs).first(whole.outs.size());
  std::ranges::transform(whole.sources, sources.begin(), [&](const void* source) {
    return advanced(source, slice.offset * reducer.sizeOf(whole.step.from));
  });
  std::ranges::transform(whole.outs, outs.begin(), [&](std::byte* out) {
    return out + slice.offset * reducer.sizeOf(whole.step.to);
  });
  if (whole.input != nullptr) {
    part.input = &part.sources[whole.input - whole.sources.data()];
    part.inputOffset += slice.offset;
    part.nextInputOffset += slice.offset;
  }
  runStep(call, reducer, part);
}

}  // namespace

void HostMemory::run(const Call& call, const Reducer& reducer, const Operands& operands) {
  if (operands.step.usesCodec()) {
    runCompressedStep(call, reducer, operands);
    return;
  }
  const size_t threads = threads_.most > 1 && canBeCut(call, reducer, operands)
                             ? workspace().threads.wake(threads_)
                             : 1;
  if (threads == 1) {
    runStep(call, reducer, operands);
    return;
  }
  const size_t bytes =
      std::clamp(operands.count * reducer.elementSize / threads, kLeastPart, kLargestPart);
  const size_t perPart = roundUp(bytes / reducer.elementSize, kCacheLineBytes);
  workspace().threads.run(divideUp(operands.count, perPart), [&](size_t part) {
    const size_t first = part * perPart;
    runSlice(call, reducer, operands, {first, std::min(perPart, operands.count - first)});
  });
}

}  // namespace allfold::detail
