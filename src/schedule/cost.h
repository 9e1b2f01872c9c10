// The planner's model of time. It uses integers, so that all ranks find the same.
#pragma once

#include "base/link.h"
#include "schedule/program.h"

namespace allfold::detail {

/// In picoseconds: a fixed part, and one for each element of a block.
struct LinearCost {
  uint64_t fixed = 0;
  uint64_t perElement = 0;

  uint64_t at(size_t count) const;
};

/// Of a whole call, with its handshake.
struct Cost {
  LinearCost ranks;  // The time that a rank spends waiting for small messages, copying and folding.
  LinearCost wire;   // The time for which a host's link is busy.

  uint64_t at(size_t count) const;
};

Cost costOfProgram(const ProgramKey& key, const Topology& topology, Link link);

/// With the inputs in the handshake.
Cost costOfInlining(const ProgramKey& key, const Topology& topology, Link link);

}  // namespace allfold::detail
