// What the machine and this process's control groups allow. Both versions of cgroups are read.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstdint>
#include <limits>

namespace allfold::detail {

/// The most memory that the process could ever have.
size_t memoryLimit();

/// How much more memory the process can use now without triggering the OOM killer.
size_t memoryAvailable();

struct CpuQuota {
  double cores = std::numeric_limits<double>::infinity();
  uint64_t group = 0;  // Identifies the cgroup. Processes that share the quota have the same value.
};

/// The tightest CPU quota of the process's cgroup and its ancestors.
CpuQuota cpuQuota();

/// The number of the machine's cores minus the threads that are runnable at this moment, or 0 if
/// that cannot be read. It allocates nothing.
long spareCores() noexcept;

}  // namespace allfold::detail
