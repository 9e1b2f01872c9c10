#include "net/host_memory.h"

#include <algorithm>

#include "reduce/stream.h"

namespace allfold::detail {
namespace {

// Less than this is not worth the wait for the stores to finish.
constexpr size_t kLeastStreamed = 2 * kKiB;

// An output that is this large would not stay in the cache.
constexpr size_t kStreamedOutput = 16 * kMiB;

/// Where the rank's input is two blocks on, which may be in its piece of the next segment.
std::span<const std::byte> laterInput(const Call& call, const Operands& operands, size_t total,
                                      size_t later) {
  const size_t offset = later < operands.count ? operands.inputOffset + later
                                               : operands.nextInputOffset + later - operands.count;
  const size_t size = call.reducer.elementSize;
  return offset < total ? std::span(call.in + offset * size, (total - offset) * size)
                        : std::span<const std::byte>();
}

// Block by block, so that the copies read the result from L1. They mostly overwrite the sources,
// so each claims the block that is folded next. The first also fetches this rank's input.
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
    const std::span from(static_cast<const std::byte*>(operands.sources.front()),
                         count * reducer.sizeOf(operands.step.from));
    const bool streams =
        operands.step.outs.front().isOwn(Space::output)
            ? !call.pattern().folds && call.outputCount() * reducer.elementSize >= kStreamedOutput
            : operands.streamsToSlots && operands.step.outs.front().space == Space::slot;
    if (streams && from.size() >= kLeastStreamed && from.data() != operands.outs.front()) {
      streamBytes(operands.outs.front(), from.data(), from.size());
      finishStreaming();
      return;
    }
    Prefetch ahead;
    // A reply in this rank's slot is claimed, since the rank stages into those lines again soon.
    if (const Place& source = operands.step.sources.front(); source.isOwn(Space::slot)) {
      ahead.claim = from.subspan(std::min(kKiB, from.size()));
    }
    copyBytes(operands.outs.front(), from.data(), from.size(), ahead);
  }
}

}  // namespace

void HostMemory::run(const Call& call, const Reducer& reducer, const Operands& operands) {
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

}  // namespace allfold::detail
