// The hierarchical algorithm, with all that crosses the network compressed.
//
// Each host's sum goes straight to the slice's owner, so a value is compressed twice at most,
// however many hosts there are. The owner of an allreduce's slice decodes the total as all other
// ranks do, which gives them the same bits.
#include "schedule/slices.h"

namespace allfold::detail {
namespace {

class CompressedHierarchy {
 public:
  CompressedHierarchy(Schedule& schedule, const Problem& problem, const Topology& topology,
                      int rank)
      : schedule_(schedule),
        topology_(topology),
        slices_(problem, topology),
        scatters_(problem.pattern().scatters()),
        rank_(rank),
        host_(topology.hostOf(rank)),
        values_(static_cast<size_t>(slices_.count())) {
    schedule.units = slices_.units();
  }

  void build() {
    inRound(&CompressedHierarchy::foldWithinHost);
    inRound(&CompressedHierarchy::foldAcrossHosts);
    if (scatters_) {
      return;
    }
    inRound(&CompressedHierarchy::shareAcrossHosts);
    if (topology_.largestHost() > 1) {
      inRound(&CompressedHierarchy::spreadWithinHost);
    }
    for (int slice = 0; slice < slices_.count(); ++slice) {
      schedule_.fold(values_[static_cast<size_t>(slice)], slices_.outputOf(slice));
    }
  }

 private:
  using Values = std::vector<Region>;

  void inRound(void (CompressedHierarchy::*step)(int slice, Values& values)) {
    schedule_.beginRound();
    for (int slice = 0; slice < slices_.count(); ++slice) {
      (this->*step)(slice, values_[static_cast<size_t>(slice)]);
    }
  }

  // The owner leaves its host's values as they are, to fold them with the others in one pass.
  void foldWithinHost(int slice, Values& values) {
    if (!handles(slice)) {
      schedule_.send(slices_.handler(host_, slice), slices_.inputOf(slice));
      return;
    }
    for (const int member : topology_.members(host_)) {
      values.push_back(member == rank_ ? slices_.inputOf(slice)
                                       : schedule_.receive(member, fresh(slice, Form::element)));
    }
    if (!owns(slice)) {
      values = {schedule_.fold(values, fresh(slice))};
    }
  }

  void foldAcrossHosts(int slice, Values& values) {
    if (owns(slice)) {
      forEachOtherHandler(
          slice, [&](int peer) { values.push_back(schedule_.receive(peer, fresh(slice))); });
      values = {schedule_.fold(values, scatters_ ? slices_.outputOf(slice) : fresh(slice))};
    } else if (handles(slice)) {
      schedule_.send(slices_.owner(slice), values.front());
    }
  }

  void shareAcrossHosts(int slice, Values& values) {
    if (owns(slice)) {
      forEachOtherHandler(slice, [&](int peer) { schedule_.send(peer, values.front()); });
    } else if (handles(slice)) {
      values = {schedule_.receive(slices_.owner(slice), fresh(slice))};
    }
  }

  // Decoding costs a rank no more than copying, and less passes between the cores.
  void spreadWithinHost(int slice, Values& values) {
    if (handles(slice)) {
      forEachNeighbour(topology_, rank_, [&](int peer) { schedule_.send(peer, values.front()); });
    } else {
      values = {schedule_.receive(slices_.handler(host_, slice), fresh(slice))};
    }
  }

  bool handles(int slice) const { return slices_.handler(host_, slice) == rank_; }
  bool owns(int slice) const { return slices_.owner(slice) == rank_; }

  Region fresh(int slice, Form form = Form::compressed) {
    return schedule_.allocate(form, slices_.pieceOf(slice));
  }

  template <typename Visit>
  void forEachOtherHandler(int slice, Visit visit) const {
    forEachOther(host_, topology_.hostCount(),
                 [&](int host) { visit(slices_.handler(host, slice)); });
  }

  Schedule& schedule_;
  const Topology& topology_;
  Slices slices_;
  bool scatters_;
  int rank_;
  int host_;
  std::vector<Values> values_;  // By slice: what this rank has of it so far.
};

}  // namespace

void compressed(Schedule& schedule, const Problem& problem, const Topology& topology, int rank) {
  CompressedHierarchy(schedule, problem, topology, rank).build();
}

}  // namespace allfold::detail
