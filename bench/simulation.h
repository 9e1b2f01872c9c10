// allfold-bench with the simulated engine: its table, and the same as JSON.
#pragma once

#include "settings.h"

namespace bench {

/// Returns whether all results that were checked were right.
bool runSimulation(const Settings& settings, const sim::Cluster& cluster);

}  // namespace bench
