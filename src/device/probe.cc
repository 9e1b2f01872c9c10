#include "device/probe.h"

#include <algorithm>

#include "base/system_call.h"
#include "device/buffers.h"

namespace allfold::detail {
namespace {

constexpr std::array<size_t, 2> kOffsets{0, Device::kWorkspaceBytes - sizeof(uint64_t)};
constexpr size_t kReadings = 2 * kOffsets.size();

std::span<uint64_t> pinnedWords(Device& device) {
  return {reinterpret_cast<uint64_t*>(device.pinned(kReadings * sizeof(uint64_t))), kReadings};
}

}  // namespace

// Random, since a workspace may hold the token of an earlier communicator.
uint64_t writeToken(Device& device, const WaitPolicy& policy) {
  uint64_t& token = pinnedWords(device).front();
  token = randomNumber();
  for (const size_t offset : kOffsets) {
    device.copy(Device::kInbound, {device.workspace() + offset}, {&token}, 1, sizeof(token));
  }
  awaitInbound(device, policy);
  return token;
}

bool readsToken(Device& device, const std::byte* workspace, uint64_t token,
                const WaitPolicy& policy) {
  const std::span<uint64_t> readings = pinnedWords(device);
  std::ranges::fill(readings, ~token);
  size_t next = 0;
  for (const size_t offset : kOffsets) {
    const void* source = workspace + offset;
    device.checkPointer(source, "workspace");  // A kernel that faults would ruin the context.
    device.copy(Device::kInbound, {&readings[next++]}, {source}, 1, sizeof(token));
    device.fold(&readings[next++], {&source, 1}, std::array{1.0}, 1, {DataType::uint64, Op::sum});
  }
  awaitInbound(device, policy);
  return std::ranges::all_of(readings, [&](uint64_t reading) { return reading == token; });
}

}  // namespace allfold::detail
