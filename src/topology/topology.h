#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "topology/host_tree.h"

namespace allfold::detail {

/// Which ranks share a host. Hosts are numbered in the order of their lowest ranks. A rank's
/// *position* is its place in a list of the ranks host by host. Copies share their tables.
class ALLFOLD_API Topology {
 public:
  /// Ranks with equal labels share a host.
  explicit Topology(std::span<const int> labels);

  /// Every rank on a host of its own.
  static Topology apart(int size);

  int size() const { return size_; }
  int hostCount() const { return hostCount_; }
  int largestHost() const { return largestHost_; }

  /// Whether every host has consecutive ranks, so that a rank's position is its number.
  bool isContiguous() const { return isContiguous_; }

  /// The position of the host's first rank, or size() for hostCount().
  int startOf(int host) const { return tables_->starts[static_cast<size_t>(host)]; }

  /// The ranks on the hosts from `first` to before `end`, host by host.
  std::span<const int> members(int first, int end) const {
    return {tables_->ranks.data() + startOf(first), tables_->ranks.data() + startOf(end)};
  }

  /// The ranks on `host`, in rank order.
  std::span<const int> members(int host) const { return members(host, host + 1); }

  int hostOf(int rank) const { return tables_->hosts[static_cast<size_t>(rank)]; }
  int positionOf(int rank) const { return tables_->positions[static_cast<size_t>(rank)]; }
  int rankAt(int position) const { return tables_->ranks[static_cast<size_t>(position)]; }
  int indexOnHost(int rank) const { return positionOf(rank) - startOf(hostOf(rank)); }

  /// The levels within this rank's own host. The host is flat until setHostTree() is called.
  const HostTree& hostTree() const { return hostTree_; }
  void setHostTree(HostTree tree) { hostTree_ = std::move(tree); }

 private:
  struct Tables {
    std::vector<int> hosts;  // By rank, as is `positions`.
    std::vector<int> positions;
    std::vector<int> ranks;   // By position.
    std::vector<int> starts;  // By host.
  };

  std::shared_ptr<const Tables> tables_;
  int size_;
  int hostCount_ = 0;
  int largestHost_ = 0;
  bool isContiguous_ = true;
  HostTree hostTree_;
};

}  // namespace allfold::detail
