#include "context/cores.h"

#include <hwloc.h>

#include <algorithm>
#include <memory>

namespace allfold::detail {
namespace {

// A cache or node is identified by its first CPU. hwloc's own indices would not do, because they
// depend on what the process's control group lets it see.
uint16_t firstCpuOf(hwloc_obj_t object) {
  return static_cast<uint16_t>(object != nullptr ? hwloc_bitmap_first(object->complete_cpuset) : 0);
}

// Finds a core's outermost shared cache and its NUMA node. hwloc attaches a node to an ancestor of
// the cores that are near it. If the core shares no cache, its node stands in for the cache.
CorePlace placeOfCore(hwloc_obj_t core) {
  hwloc_obj_t cache = nullptr;
  hwloc_obj_t node = nullptr;
  for (hwloc_obj_t above = core->parent; above != nullptr; above = above->parent) {
    const bool isShared = hwloc_bitmap_isequal(above->cpuset, core->cpuset) == 0;
    cache = hwloc_obj_type_is_dcache(above->type) != 0 && isShared ? above : cache;
    node = node == nullptr && above->memory_arity > 0 ? above : node;
  }
  return {firstCpuOf(cache != nullptr ? cache : node), firstCpuOf(node)};
}

}  // namespace

std::vector<Core> readCores(const char* synthetic) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) {
    return {};
  }
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  if ((synthetic != nullptr && hwloc_topology_set_synthetic(topology, synthetic) != 0) ||
      hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) != 0 ||
      hwloc_topology_load(topology) != 0) {
    return {};
  }
  const bool isReal = synthetic != nullptr || hwloc_topology_is_thissystem(topology) != 0;
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  std::vector<Core> cores;
  for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology, depth, 0); core != nullptr;
       core = core->next_cousin) {
    std::vector<int>& cpus = cores.emplace_back(Core{{}, placeOfCore(core)}).cpus;
    for (int cpu = hwloc_bitmap_first(core->cpuset); isReal && cpu >= 0;
         cpu = hwloc_bitmap_next(core->cpuset, cpu)) {
      cpus.push_back(cpu);
    }
  }
  return cores;
}

CorePlace placeAmong(std::span<const Core> cores, const CpuMask& cpus, size_t index) {
  std::vector<CorePlace> allowed;
  for (const Core& core : cores) {
    if (core.cpus.empty() ||
        std::ranges::any_of(core.cpus, [&](int cpu) { return cpus.has(cpu); })) {
      allowed.push_back(core.place);
    }
  }
  return allowed.empty() ? CorePlace{} : allowed[index % allowed.size()];
}

CorePlace placeOfThisThread(size_t index) {
  // Never destroyed, since a communicator may be made while the process exits.
  static const std::vector<Core>& cores = *new std::vector(readCores());
  return placeAmong(cores, CpuMask::ofThisThread(), index);
}

}  // namespace allfold::detail
