#include "comm/staging.h"

#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

constexpr size_t kSlots = Device::kMarks / 2;
constexpr size_t kLeastChunkBytes = kMiB;  // Each chunk pays for a first exchange.
constexpr size_t kSlotBytes = 8 * kMiB;

}  // namespace

void runStaged(const Call& whole, const DeviceBuffers& buffers, Device& device, int rank, int size,
               const WaitPolicy& policy, const Perform& perform) {
  const size_t blocks = blocksIn(whole.collective, size);
  const size_t rowBytes = blocks * whole.storedSize();  // One element of every block.
  const size_t slotBytes = roundUp(std::max(kSlotBytes, rowBytes), kCacheLineBytes);
  const size_t step = std::max<size_t>(
      std::clamp(whole.count * rowBytes / 4, kLeastChunkBytes, kSlotBytes) / rowBytes, 1);
  const size_t chunks = (whole.count + step - 1) / step;
  const size_t inBlocks = whole.collective == Collective::reduceScatter ? blocks : 1;
  const size_t outBlocks = whole.collective == Collective::allgather ? blocks : 1;
  std::byte* memory = device.pinned(kSlots * slotBytes);

  // A chunk is reduced in place: a side with one block uses this rank's block of the other.
  const auto partOf = [&](size_t chunk) {
    Call part = whole;
    part.inLayout = part.outLayout = nullptr;
    part.count = std::min(step, whole.count - chunk * step);
    std::byte* slot = memory + chunk % kSlots * slotBytes;
    std::byte* own = slot + static_cast<size_t>(rank) * part.count * whole.storedSize();
    part.in = outBlocks > 1 ? own : slot;
    part.out = inBlocks > 1 ? own : slot;
    return part;
  };
  const auto await = [&](size_t mark) {
    awaitDevice(policy, [&] { return device.reached(mark); });
  };
  const auto download = [&](size_t chunk) {
    const Call part = partOf(chunk);
    await(kSlots + chunk % kSlots);  // The slot's last upload.
    for (size_t block = 0; block < inBlocks && whole.contributes(rank); ++block) {
      buffers.read(const_cast<std::byte*>(part.in) + block * part.count * whole.storedSize(),
                   {block * whole.count + chunk * step, part.count});
    }
    device.mark(Device::kInbound, chunk % kSlots);
  };

  download(0);
  for (size_t chunk = 0; chunk < chunks; ++chunk) {
    if (chunk + 1 < chunks) {
      download(chunk + 1);
    }
    const Call part = partOf(chunk);
    // A dispute ends the call at its first chunk, and must leave no copy reading the input.
    await(chunk == 0 && chunks > 1 ? 1 : chunk % kSlots);
    perform(part);
    for (size_t block = 0; block < outBlocks && whole.hasOutput(rank); ++block) {
      buffers.write(Device::kOutbound, {block * whole.count + chunk * step, part.count},
                    part.out + block * part.count * whole.storedSize());
    }
    device.mark(Device::kOutbound, kSlots + chunk % kSlots);
  }
  await(kSlots + (chunks - 1) % kSlots);
}

}  // namespace allfold::detail
