#include "device/staging.h"

namespace allfold::detail {
namespace {

constexpr size_t kChunks = Device::kMarks / 2;
constexpr size_t kLeastChunkBytes = kMiB;  // Each chunk pays for a handshake.
constexpr size_t kChunkBytes = 8 * kMiB;

}  // namespace

void runStaged(const Call& whole, const DeviceBuffers& buffers, Device& device,
               const WaitPolicy& policy, const Perform& perform) {
  const Pattern& pattern = whole.pattern();
  const auto blocks = static_cast<size_t>(pattern.scatters() || pattern.gathers() ? whole.size : 1);
  const size_t rowBytes = blocks * whole.storedSize();  // One element of every block.
  const size_t slotBytes = roundUp(std::max(kChunkBytes, rowBytes), kCacheLineBytes);
  const size_t granule = whole.codec != nullptr ? Codec::kBlockCount : 1;
  const size_t chunkBytes = std::clamp(whole.count * rowBytes / 4, kLeastChunkBytes, kChunkBytes);
  const size_t step = std::max<size_t>(chunkBytes / rowBytes / granule, 1) * granule;
  const size_t chunks = divideUp(whole.count, step);
  const auto inBlocks = static_cast<size_t>(whole.inputBlocks());
  const auto outBlocks = static_cast<size_t>(whole.outputBlocks());
  std::byte* memory = device.pinned(kChunks * slotBytes);

  // Each chunk is processed in place. If only one of input and output has a block for each rank,
  // the other is this rank's block within it.
  const auto partOf = [&](size_t chunk) {
    Call part = whole;
    part.inLayout = part.outLayout = nullptr;
    part.count = std::min(step, whole.count - chunk * step);
    std::byte* slot = memory + chunk % kChunks * slotBytes;
    std::byte* own = slot + static_cast<size_t>(whole.rank) * part.count * whole.storedSize();
    part.in = pattern.gathers() && !pattern.scatters() ? own : slot;
    part.out = pattern.scatters() && !pattern.gathers() ? own : slot;
    part.aliased = pattern.scatters() && pattern.gathers();
    if (whole.codec != nullptr && whole.residual != nullptr) {
      part.residual += chunk * step * whole.reducer.partialSize;
    }
    return part;
  };
  const auto await = [&](size_t mark) {
    awaitDevice(policy, [&] { return device.reached(mark); });
  };
  const auto download = [&](size_t chunk) {
    const Call part = partOf(chunk);
    await(kChunks + chunk % kChunks);  // Wait until the slot's previous chunk is back on the GPU.
    for (size_t block = 0; block < inBlocks; ++block) {
      buffers.read(const_cast<std::byte*>(part.in) + block * part.count * whole.storedSize(),
                   {block * whole.count + chunk * step, part.count});
    }
    device.mark(Device::kInbound, chunk % kChunks);
  };

  download(0);
  for (size_t chunk = 0; chunk < chunks; ++chunk) {
    if (chunk + 1 < chunks) {
      download(chunk + 1);
    }
    const Call part = partOf(chunk);
    // A mismatch ends the call at its first chunk, and must leave no copy reading the input. So the
    // first chunk also waits for the second one's download.
    await(chunk == 0 && chunks > 1 ? 1 : chunk % kChunks);
    perform(part);
    for (size_t block = 0; block < outBlocks; ++block) {
      buffers.write(Device::kOutbound, {block * whole.count + chunk * step, part.count},
                    part.out + block * part.count * whole.storedSize());
    }
    device.mark(Device::kOutbound, kChunks + chunk % kChunks);
  }
  await(kChunks + (chunks - 1) % kChunks);
}

}  // namespace allfold::detail
