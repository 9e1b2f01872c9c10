// What the simulator is told about a cluster.
#pragma once

#include <numeric>
#include <vector>

namespace bench::sim {

/// Times are in nanoseconds.
struct Cluster {
  std::vector<int> hosts;  // The ranks on each, which are numbered host by host.

  double latency = 25'000;  // From a byte's leaving one host to its reaching another.
  double overhead = 3'000;  // For which a message keeps its sender busy, and then its receiver.
  double byteTime = 0.8;    // On a host's link, in each direction.

  /// So many hosts share a link to the rest, which is `oversubscription` times slower than theirs
  /// are together. Zero is for a switch that never limits anything.
  int rackSize = 0;
  double oversubscription = 1;

  int ranks() const { return std::accumulate(hosts.begin(), hosts.end(), 0); }

  /// By rank.
  std::vector<int> hostsOfRanks() const {
    std::vector<int> all;
    for (size_t host = 0; host < hosts.size(); ++host) {
      all.insert(all.end(), static_cast<size_t>(hosts[host]), static_cast<int>(host));
    }
    return all;
  }

  /// Of a message with no bytes, from the start of its send to the end of its receive.
  double hop() const { return latency + 2 * overhead; }
};

}  // namespace bench::sim
