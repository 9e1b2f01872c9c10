// What the simulator is told about a cluster.
#pragma once

#include <numeric>
#include <vector>

namespace bench::sim {

/// Times are in nanoseconds.
struct Cluster {
  std::vector<int> hosts;  // The number of ranks on each host. Ranks are numbered host by host.

  double latency = 25'000;  // The time for a byte to get from one host to another.
  double overhead = 3'000;  // The CPU time of a message, for its sender and then its receiver.
  double byteTime = 0.8;    // The time per byte on a host's link, in each direction.

  /// The `rackSize` hosts of a rack share one link to the other racks. That link is
  /// `oversubscription` times slower than their own links together. A size of zero models one
  /// switch that never limits anything.
  int rackSize = 0;
  double oversubscription = 1;

  int ranks() const { return std::accumulate(hosts.begin(), hosts.end(), 0); }

  /// Returns the host of each rank.
  std::vector<int> hostsOfRanks() const {
    std::vector<int> all;
    for (size_t host = 0; host < hosts.size(); ++host) {
      all.insert(all.end(), static_cast<size_t>(hosts[host]), static_cast<int>(host));
    }
    return all;
  }

  /// The time of an empty message, from the start of its send to the end of its receive.
  double hop() const { return latency + 2 * overhead; }
};

}  // namespace bench::sim
