#pragma once

#include "sim/measure.h"

namespace allfold::test {

using bench::Collective;
using bench::Workload;
using bench::sim::Cluster;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

inline Cluster at10Gbit(size_t hosts, int perHost = 1) {
  return {std::vector(hosts, perHost), 25'000, 3'000, 0.8};
}

inline Cluster at100Gbit(size_t hosts, int perHost = 1) {
  return {std::vector(hosts, perHost), 2'000, 300, 0.08};
}

/// With at least one element for each rank, if it has blocks.
inline Workload workloadOf(const Cluster& cluster, Collective collective, size_t bytes,
                           const Reduction& reduction = {DataType::float32, Op::sum}) {
  Workload workload{reduction, bytes / reduction.elementSize(), collective, 0, cluster.ranks()};
  if (const auto ranks = static_cast<size_t>(workload.ranks); workload.hasBlocks()) {
    workload.count = std::max(workload.count / ranks * ranks, ranks);
  }
  return workload;
}

}  // namespace allfold::test
