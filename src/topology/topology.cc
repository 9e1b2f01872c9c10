#include "topology/topology.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace allfold::detail {

Topology::Topology(std::span<const int> labels) : size_(static_cast<int>(labels.size())) {
  Tables tables{{}, {}, std::vector<int>(labels.size()), {0}};
  tables.hosts.reserve(labels.size());
  tables.positions.reserve(labels.size());
  std::unordered_map<int, int> hostsByLabel;
  for (const int label : labels) {
    const int host = hostsByLabel.try_emplace(label, hostCount_).first->second;
    hostCount_ = static_cast<int>(hostsByLabel.size());
    tables.starts.resize(hostsByLabel.size() + 1);
    tables.hosts.push_back(host);
    tables.positions.push_back(tables.starts[static_cast<size_t>(host) + 1]++);
  }
  // So far the starts are the hosts' sizes, and the positions count from each host's first rank.
  largestHost_ = std::ranges::max(tables.starts);
  std::partial_sum(tables.starts.begin(), tables.starts.end(), tables.starts.begin());
  for (size_t rank = 0; rank < labels.size(); ++rank) {
    int& position = tables.positions[rank];
    position += tables.starts[static_cast<size_t>(tables.hosts[rank])];
    tables.ranks[static_cast<size_t>(position)] = static_cast<int>(rank);
  }
  isContiguous_ = std::ranges::is_sorted(tables.ranks);
  tables_ = std::make_shared<const Tables>(std::move(tables));
}

Topology Topology::apart(int size) {
  std::vector<int> labels(static_cast<size_t>(size));
  std::iota(labels.begin(), labels.end(), 0);
  return Topology(labels);
}

}  // namespace allfold::detail
