// A rank's programs. One serves every count, so each is made once.
#pragma once

#include <list>

#include "base/bytes.h"
#include "schedule/program.h"

namespace allfold::detail {

/// What the lanes of a call may use together, with room for any rank to pack its segments.
inline constexpr size_t kScratchLimit = 20 * kMiB;

/// A rank's shared memory for staging: one slot for each segment in flight.
inline constexpr size_t kSlots = 5;
inline constexpr size_t kSlotBytes = 560 * kKiB;

/// The blocks that a rank packs, if it cannot run on the caller's buffers. A single block lies in
/// the place of the rank's own among the others.
inline size_t packedBlocks(const Pattern& pattern, int size) {
  const size_t sides = (pattern.scatters() ? 1 : 0) + (pattern.gathers() ? 1 : 0);
  return std::max<size_t>(sides * static_cast<size_t>(size), 1);
}

class ProgramCache {
 public:
  ProgramCache(const Topology& topology, int rank, size_t mostLanes = kSlots)
      : topology_(topology), rank_(rank), mostLanes_(mostLanes) {}

  /// It is good until the next call.
  const Program& get(const ProgramKey& key);

 private:
  struct Entry {
    ProgramKey key;
    Program program;
  };

  Program make(const ProgramKey& key) const;

  const Topology& topology_;
  int rank_;
  size_t mostLanes_;
  std::list<Entry> entries_;  // The last used comes first.
  size_t places_ = 0;
};

}  // namespace allfold::detail
