// A cache of one rank's programs. A program does not depend on the count, so calls of any size
// reuse it.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

#include "base/bytes.h"
#include "schedule/program.h"

namespace allfold::detail {

/// The most private memory and the most shared memory that the lanes of a call may use together. A
/// *lane* holds one segment that is in flight. With the buffers of the handshake and the transport,
/// a rank stays within 32 MiB.
inline constexpr size_t kScratchLimit = 16 * kMiB;
inline constexpr size_t kStagingBytes = 12 * kMiB;

/// If all ranks are on one flat host, the staging memory has kSlots slots of kSlotBytes, one for
/// each segment in flight.
inline constexpr size_t kSlots = 5;
inline constexpr size_t kSlotBytes = 560 * kKiB;
static_assert(kSlots * kSlotBytes <= kStagingBytes);

/// The most lanes of any other program. It can exceed kSlots, because such a program's slots have
/// no fixed size.
inline constexpr size_t kMostLanes = 12;

/// The number of blocks that a rank must copy into a bounce buffer if the program cannot run on
/// the caller's buffers. If only one buffer has a block for each rank, the other buffer's single
/// block takes the place of the rank's own block in it.
inline size_t bounceBlocks(const Pattern& pattern, int size) {
  const size_t sides = (pattern.scatters() ? 1 : 0) + (pattern.gathers() ? 1 : 0);
  return std::max<size_t>(sides * static_cast<size_t>(size), 1);
}

/// Thread-safe, because communicators with the same ranks share one cache.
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
