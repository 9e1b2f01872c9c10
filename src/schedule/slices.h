// How a reduction's data is shared out. It is cut into slices. On every host each slice has a
// handler, and one of those owns it and finishes it.
#pragma once

#include <algorithm>

#include "schedule/algorithms.h"

namespace allfold::detail {

class Slices {
 public:
  Slices(const Problem& problem, const Topology& topology)
      : topology_(topology), root_(problem.root), scatters_(problem.pattern().scatters()) {
    // For a root, hosts other than its own finish the slices, so that each link carries the data
    // once. With two, that holds if its own does.
    const bool rooted = problem.pattern().getters == Ranks::root;
    const int hosts = topology.hostCount();
    for (int host = 0; host < hosts; ++host) {
      if (!rooted || (host == topology.hostOf(root_)) == (hosts <= 2)) {
        owningHosts_.push_back(host);
      }
    }
    // A root with a single peer saves a trip by doing all the work.
    const int perHost = rooted && topology.size() == 2 ? 1 : topology.largestHost();
    const int even = static_cast<int>(owningHosts_.size()) * perHost;
    count_ = scatters_            ? topology.size()
             : problem.compressed ? std::min(even, kMostCompressed)
                                  : even;
  }

  int count() const { return count_; }
  uint32_t units() const { return scatters_ ? 1 : static_cast<uint32_t>(count_); }

  Piece pieceOf(int slice) const {
    return scatters_ ? Piece{slice} : Piece{0, static_cast<uint32_t>(slice)};
  }
  Region inputOf(int slice) const { return {Space::input, pieceOf(slice)}; }
  Region outputOf(int slice) const { return {Space::output, pieceOf(slice)}; }

  int handler(int host, int slice) const {
    if (scatters_ || count_ == 1) {
      return topology_.proxyOn(host, scatters_ ? slice : root_);
    }
    const std::span<const int> members = topology_.members(host);
    return members[static_cast<size_t>(slice) * members.size() / static_cast<size_t>(count_)];
  }

  int owner(int slice) const {
    return scatters_
               ? slice
               : handler(owningHosts_[static_cast<size_t>(slice) % owningHosts_.size()], slice);
  }

 private:
  // So that a slot has room for a codec's block of each.
  static constexpr int kMostCompressed = 1024;

  const Topology& topology_;
  int root_;
  bool scatters_;
  std::vector<int> owningHosts_;
  int count_;
};

}  // namespace allfold::detail
