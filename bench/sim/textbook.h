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

/// Times every algorithm for the workload, both over all ranks and over one leader for each host.
std::vector<Timed> timeAllTextbooks(const Cluster& cluster, const Workload& workload);

/// Returns the fastest result of timeAllTextbooks(), but skips algorithms that are sure to be
/// slower.
Timed timeBestTextbook(const Cluster& cluster, const Workload& workload);

/// A time that no algorithm can beat: that of one message with all the bytes that the busiest link
/// must carry in one direction.
double lowerBound(const Cluster& cluster, const Workload& workload);

}  // namespace bench::sim
