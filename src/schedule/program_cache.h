// A rank's programs. One serves every count, so each is made once.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

#include "base/bytes.h"
#include "schedule/program.h"

namespace allfold::detail {

/// What the lanes of a call may use together, of private memory and of shared memory. With the
/// buffers of the handshake and the transport, a rank stays within 32 MiB.
inline constexpr size_t kScratchLimit = 16 * kMiB;
inline constexpr size_t kStagingBytes = 12 * kMiB;

/// On a flat host that has all the ranks, staging has a slot of this size for each segment in
/// flight.
inline constexpr size_t kSlots = 5;
inline constexpr size_t kSlotBytes = 560 * kKiB;
static_assert(kSlots * kSlotBytes <= kStagingBytes);

/// Any other program may have more lanes than that, since its slots have no fixed size.
inline constexpr size_t kMostLanes = 12;

/// The blocks that a rank packs, if it cannot run on the caller's buffers. A single block lies in
/// the place of the rank's own among the others.
inline size_t packedBlocks(const Pattern& pattern, int size) {
  const size_t sides = (pattern.scatters() ? 1 : 0) + (pattern.gathers() ? 1 : 0);
  return std::max<size_t>(sides * static_cast<size_t>(size), 1);
}

/// Thread-safe, since communicators with the same ranks share one.
class ProgramCache {
 public:
  ProgramCache(const Topology& topology, int rank, size_t mostLanes = kMostLanes)
      : topology_(topology), rank_(rank), mostLanes_(mostLanes) {}

  std::shared_ptr<const Program> get(const ProgramKey& key);

 private:
  Program make(const ProgramKey& key) const;

  const Topology& topology_;
  int rank_;
  size_t mostLanes_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const Program>> entries_;  // The last used comes first.
  size_t places_ = 0;
};

}  // namespace allfold::detail
