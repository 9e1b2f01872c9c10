// Bruck's allgather, which takes a logarithmic number of rounds on any number of ranks. It is used
// during set-up, when there is no communicator yet that could run a schedule.
#pragma once

#include <algorithm>
#include <array>

#include "base/transport.h"

namespace allfold::detail {

inline constexpr int kBruckRadix = 8;

/// Calls visit(distance, known) for each distance at which a rank has a partner. `known` is the
/// number of ranks whose blocks the rank holds at the start of that round.
template <typename Visit>
void forEachBruckDistance(int size, Visit visit) {
  for (int known = 1; known < size; known *= kBruckRadix) {
    for (int distance = known; distance < std::min(known * kBruckRadix, size); distance += known) {
      visit(distance, known);
    }
  }
}

/// `all` has room for a block of `bytes` for each rank. On entry, this rank's block is the first
/// one. On return, all blocks are in rank order. `exchange` gets the sends and the receives of one
/// round, and must return when they are complete. This function allocates nothing.
template <typename Exchange>
void bruckAllgather(int rank, int size, std::byte* all, size_t bytes, Exchange exchange) {
  const auto block = [&](int index) { return all + static_cast<size_t>(index) * bytes; };
  std::array<Message, kBruckRadix - 1> sends{};
  std::array<Message, kBruckRadix - 1> receives{};
  size_t messages = 0;
  forEachBruckDistance(size, [&](int distance, int known) {
    const size_t length = static_cast<size_t>(std::min(known, size - distance)) * bytes;
    sends[messages] = {(rank + size - distance) % size, all, length};
    receives[messages] = {(rank + distance) % size, block(distance), length};
    sends[messages].stable = receives[messages].stable = true;
    if (++messages == sends.size() || distance + known >= size) {
      exchange(std::span<const Message>(sends).first(messages),
               std::span<const Message>(receives).first(messages));
      messages = 0;
    }
  });
  std::rotate(all, block(size - rank), block(size));
}

}  // namespace allfold::detail
