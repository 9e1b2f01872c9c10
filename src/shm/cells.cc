#include "shm/cells.h"

#include <algorithm>

#include "reduce/copy.h"

namespace allfold::detail {
namespace {

// With the cell's header, they end at the end of a line.
constexpr size_t kClaimedBytes = 4 * kKiB + Cell::kInlineBytes;

}  // namespace

bool Cells::exchange(const CallSignature& signature, const void* payload, size_t bytes) {
  Cell& cell = nextCell();
  calls_ += kStep;
  const uint64_t counter = calls_ + group_.finishedCalls() % kStep;
  // The polled line is written last and at once, so that the peers take it away only once.
  const size_t claimed = std::min(bytes, kClaimedBytes);
  if (bytes > claimed) {
    stores_.copy(cell.payload.data() + claimed, advanced(payload, claimed), bytes - claimed);
  }
  if (bytes > Cell::kInlineBytes) {
    copyBytes(cell.payload.data() + Cell::kInlineBytes, advanced(payload, Cell::kInlineBytes),
              claimed - Cell::kInlineBytes);
  }
  copyBytes(cell.payload.data(), payload, std::min(bytes, Cell::kInlineBytes));
  cell.signature = signature;
  group_.publish(cell.call, counter);

  bool agreed = signature.kind != CallSignature::refused;
  int8_t missed = 0;
  group_.forEachPeer([&](int peer) {
    group_.await(peer, cellOf(peer).call, calls_);
    missed = std::max(missed, static_cast<int8_t>(HostGroup::observe(cellOf(peer).call) - counter));
    agreed = agreed && cellOf(peer).signature == signature;
  });
  group_.realign(static_cast<uint8_t>(missed));
  // The peers are done with the other cell. Taking its lines back now spares the next call, if it
  // is like this one, a trip between the cores.
  const auto* next = reinterpret_cast<const std::byte*>(&nextCell());
  const size_t used = offsetof(Cell, payload) + claimed;
  for (size_t offset = 0; offset < used; offset += kCacheLineBytes) {
    claimLine(next + offset);
  }
  return agreed;
}

Agreement Cells::verdict() const {
  const auto of = [&](int member) {
    return Agreement::of(cellOf(member).signature, group_.rankOf(member));
  };
  Agreement verdict = of(group_.index());
  group_.forEachPeer([&](int peer) { verdict.merge(of(peer)); });
  return verdict;
}

}  // namespace allfold::detail
