// The flags that describe a cluster to simulate.
#pragma once

#include <CLI/App.hpp>

#include "sim/cluster.h"

namespace bench {

/// They are read into `cluster`, which has no hosts unless --hosts is given. Returns that option.
CLI::Option* addClusterFlags(CLI::App& app, sim::Cluster& cluster);

}  // namespace bench
