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

/// In hwloc's order, in which the cores of a cache follow one another. `synthetic` is a description
/// in hwloc's own notation, or null for this machine. Empty if hwloc fails.
std::vector<Core> readCores(const char* synthetic = nullptr);

/// Where a rank runs that may use `cpus`, and is number `index` on its host. Ranks that are not
/// bound to one cache are taken to fill their cores in order.
CorePlace placeAmong(std::span<const Core> cores, const CpuMask& cpus, size_t index);

/// The same for the calling thread. The first call takes milliseconds.
CorePlace placeOfThisThread(size_t index);

}  // namespace allfold::detail
