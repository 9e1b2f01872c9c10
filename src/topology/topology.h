#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <unordered_map>
#include <vector>

#include "topology/host_tree.h"

namespace allfold::detail {

/// Which ranks share a host. Hosts are numbered in the order of their lowest ranks.
class Topology {
 public:
  /// Ranks with equal labels share a host.
  explicit Topology(std::span<const int> labels) : places_(labels.size()) {
    std::unordered_map<int, int> hosts;
    for (size_t rank = 0; rank < labels.size(); ++rank) {
      const int host = hosts.try_emplace(labels[rank], hostCount()).first->second;
      members_.resize(hosts.size());
      auto& members = members_[static_cast<size_t>(host)];
      places_[rank] = {host, static_cast<int>(members.size()), static_cast<int>(rank) + 1};
      members.push_back(static_cast<int>(rank));
      largestHost_ = std::max(largestHost_, static_cast<int>(members.size()));
    }
    for (size_t next = labels.size(); next-- > 1;) {
      if (labels[next] == labels[next - 1]) {
        places_[next - 1].runEnd = places_[next].runEnd;
      }
    }
  }

  /// Every rank on a host of its own.
  static Topology apart(int size) {
    std::vector<int> labels(static_cast<size_t>(size));
    std::iota(labels.begin(), labels.end(), 0);
    return Topology(labels);
  }

  int size() const { return static_cast<int>(places_.size()); }
  int hostCount() const { return static_cast<int>(members_.size()); }
  int largestHost() const { return largestHost_; }

  /// In rank order.
  std::span<const int> members(int host) const { return members_[static_cast<size_t>(host)]; }

  int hostOf(int rank) const { return place(rank).host; }
  int indexOnHost(int rank) const { return place(rank).index; }

  /// The member of `host` that stands for `rank` there: on its own host, itself. Each member stands
  /// for about as many.
  int proxyOn(int host, int rank) const {
    const std::span<const int> all = members(host);
    const auto turn = static_cast<size_t>(hostOf(rank)) + static_cast<size_t>(indexOnHost(rank));
    return host == hostOf(rank) ? rank : all[turn % all.size()];
  }

  /// The first rank after `rank` that is on another host, or size().
  int runEnd(int rank) const { return place(rank).runEnd; }

  /// The levels within one host: that of the rank that holds this topology. Unless it has been
  /// given any, it says only that the host is flat.
  const HostTree& hostTree() const { return hostTree_; }
  void setHostTree(HostTree tree) { hostTree_ = std::move(tree); }

 private:
  struct Place {
    int host;
    int index;
    int runEnd;
  };

  const Place& place(int rank) const { return places_[static_cast<size_t>(rank)]; }

  std::vector<Place> places_;
  std::vector<std::vector<int>> members_;
  int largestHost_ = 0;
  HostTree hostTree_;
};

}  // namespace allfold::detail
