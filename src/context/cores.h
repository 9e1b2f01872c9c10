// The machine's caches and NUMA nodes, as hwloc sees them.
#pragma once

#include <span>
#include <vector>

#include "base/cpu_mask.h"
#include "topology/host_tree.h"

namespace allfold::detail {

struct Core {
  std::vector<int> cpus;  // Empty if hwloc describes another machine than this one.
  CorePlace place;
};

/// Lists the cores in hwloc's order, in which cores that share a cache are adjacent. `synthetic`
/// describes a machine in hwloc's notation, or is null for this machine. Empty if hwloc fails.
std::vector<Core> readCores(const char* synthetic = nullptr);

/// Estimates the cache and NUMA node of a rank that may run on `cpus` and is number `index` on its
/// host. Ranks that are not bound to one cache are assumed to fill their allowed cores in order.
CorePlace placeAmong(std::span<const Core> cores, const CpuMask& cpus, size_t index);

/// placeAmong() for the calling thread on this machine. The first call takes milliseconds.
CorePlace placeOfThisThread(size_t index);

}  // namespace allfold::detail
