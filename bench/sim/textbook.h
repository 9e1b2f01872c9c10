// The algorithms that MPI libraries choose from, on the simulated network. They check no arguments,
// keep no order of reduction, send elements at their own width, and never wait for a send.
#pragma once

#include <string>
#include <vector>

#include "sim/cluster.h"
#include "workload.h"

namespace bench::sim {

struct Timed {
  std::string name;
  double time;  // In nanoseconds.
};

/// Every algorithm for the workload, over all ranks and over one leader for each host.
std::vector<Timed> timeAllTextbooks(const Cluster& cluster, const Workload& workload);

/// The fastest of those. It skips the ones that are sure to be slower.
Timed timeBestTextbook(const Cluster& cluster, const Workload& workload);

/// No algorithm takes less: the time of one message, with all the bytes that the busiest link must
/// carry in one direction.
double lowerBound(const Cluster& cluster, const Workload& workload);

}  // namespace bench::sim
