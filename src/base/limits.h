// What the machine and this process's control groups allow. Both versions of cgroups are read.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstdint>
#include <limits>

namespace allfold::detail {

/// The most memory that the process could ever have.
size_t memoryLimit();

/// How much more it can commit now, before the OOM killer comes.
size_t memoryAvailable();

struct CpuQuota {
  double cores = std::numeric_limits<double>::infinity();
  uint64_t group = 0;  // The same for the processes of one machine that share it.
};

/// The tightest of those that apply.
CpuQuota cpuQuota();

/// The machine's cores, less the threads that can run at this moment; 0 if it cannot tell. It
/// allocates nothing.
ALLFOLD_API long spareCores() noexcept;

}  // namespace allfold::detail
