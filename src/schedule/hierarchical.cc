// Fold within each host, cross the network once per slice, spread within each host.
//
// A host may fold only those of its ranks that form a subtree of the one order, here called a run,
// so scattered placements send several values per slice. In relaxed mode a whole host is one run.
#include <algorithm>

#include "schedule/slices.h"

namespace allfold::detail {
namespace {

class Hierarchy {
 public:
  Hierarchy(Schedule& schedule, const Problem& problem, const Topology& topology, int rank)
      : schedule_(schedule),
        pattern_(problem.pattern()),
        topology_(topology),
        rank_(rank),
        root_(problem.root),
        host_(topology.hostOf(rank)),
        hosts_(topology.hostCount()),
        wholeHosts_(problem.mode == Mode::relaxed && hosts_ > 1 && topology.largestHost() > 1),
        locals_(topology.members(host_)),
        slices_(problem, topology) {
    schedule.units = slices_.units();
  }

  void build() {
    schedule_.beginRound();
    foldWithinHost();
    if (hosts_ > 1 && topology_.largestHost() > 1) {
      schedule_.beginRound();
    }
    foldAcrossHosts();
    if (pattern_.getters == Ranks::root) {
      deliverToRoot();
    } else if (!pattern_.scatters()) {
      shareAcrossHosts();
      spreadWithinHost();
    }
  }

 private:
  /// A slice that this rank handles.
  struct Handled {
    int slice;
    std::vector<Region> values;  // By member of the host: that of the run that starts there.
    Region result{};
  };

  void foldWithinHost() {
    for (int slice = 0; slice < slices_.count(); ++slice) {
      const Region own = slices_.inputOf(slice);
      if (const int other = slices_.handler(host_, slice); other != rank_) {
        schedule_.send(other, own);
        continue;
      }
      std::vector<Region>& values = handled_.emplace_back(Handled{slice, {}}).values;
      for (const int member : locals_) {
        values.push_back(member == rank_ ? own : receive(member, Form::element, slice));
      }
      forEachLocalRun([&](int first) {
        if (isFolded(first)) {
          const auto run = values.begin() + topology_.indexOnHost(first);
          *run = schedule_.fold({run, run + runLength(first)},
                                schedule_.allocate(Form::partial, own.piece));
        }
      });
    }
  }

  void foldAcrossHosts() {
    for (Handled& handled : handled_) {
      if (const int other = slices_.owner(handled.slice); other != rank_) {
        forEachLocalRun([&](int first) { schedule_.send(other, fetch(first, handled)); });
        continue;
      }
      std::vector<Region> sources;
      for (int host = 0; wholeHosts_ && host < hosts_; ++host) {
        sources.push_back(fetch(topology_.members(host).front(), handled));
      }
      handled.result =
          schedule_.fold(wholeHosts_ ? sources : subtree(0, topology_.size(), handled),
                         Pattern::includes(pattern_.getters, rank_, root_)
                             ? slices_.outputOf(handled.slice)
                             : schedule_.allocate(Form::element, slices_.pieceOf(handled.slice)));
    }
  }

  void deliverToRoot() {
    if (topology_.size() <= 2) {
      return;
    }
    schedule_.beginRound();
    for (int slice = 0; rank_ == root_ && slice < slices_.count(); ++slice) {
      if (slices_.owner(slice) != rank_) {
        schedule_.receive(slices_.owner(slice), slices_.outputOf(slice));
      }
    }
    for (const Handled& handled : handled_) {
      if (rank_ != root_ && slices_.owner(handled.slice) == rank_) {
        schedule_.send(root_, handled.result);
      }
    }
  }

  void shareAcrossHosts() {
    if (hosts_ == 1) {
      return;
    }
    schedule_.beginRound();
    for (const Handled& handled : handled_) {
      if (const int other = slices_.owner(handled.slice); other != rank_) {
        schedule_.receive(other, slices_.outputOf(handled.slice));
        continue;
      }
      forEachOther(host_, hosts_, [&](int host) {
        schedule_.send(slices_.handler(host, handled.slice), handled.result);
      });
    }
  }

  void spreadWithinHost() {
    if (topology_.largestHost() == 1) {
      return;
    }
    schedule_.beginRound();
    for (int slice = 0; slice < slices_.count(); ++slice) {
      if (const int other = slices_.handler(host_, slice); other != rank_) {
        schedule_.receive(other, slices_.outputOf(slice));
        continue;
      }
      forEachNeighbour(topology_, rank_,
                       [&](int peer) { schedule_.send(peer, slices_.outputOf(slice)); });
    }
  }

  // The operands whose fold is that of ranks [first, end). Runs of one length and form are those
  // operands as they stand; otherwise each half is folded first.
  std::vector<Region> subtree(int first, int end, const Handled& handled) {
    const int width = runLength(first);
    bool even = true;
    for (int run = first; even && run < end; run += width) {
      even = runLength(run) == std::min(width, end - run) && isFolded(run) == isFolded(first);
    }
    std::vector<Region> operands;
    for (int run = first; even && run < end; run += width) {
      operands.push_back(fetch(run, handled));
    }
    const auto foldHalf = [&](int from, int to) {
      if (runLength(from) == to - from && isFolded(from)) {
        return fetch(from, handled);
      }
      std::vector<Region> half = subtree(from, to, handled);
      return schedule_.fold(std::move(half),
                            schedule_.allocate(Form::partial, slices_.pieceOf(handled.slice)));
    };
    if (!even) {
      const int middle = first + (1 << (log2ceil(end - first) - 1));
      operands.push_back(foldHalf(first, middle));
      operands.push_back(foldHalf(middle, end));
    }
    return operands;
  }

  // The value of the run that starts at rank `first`, received if another host has it.
  Region fetch(int first, const Handled& handled) {
    const int host = topology_.hostOf(first);
    return host == host_ ? handled.values[static_cast<size_t>(topology_.indexOnHost(first))]
                         : receive(slices_.handler(host, handled.slice),
                                   isFolded(first) ? Form::partial : Form::element, handled.slice);
  }

  Region receive(int peer, Form form, int slice) {
    return schedule_.receive(peer, schedule_.allocate(form, slices_.pieceOf(slice)));
  }

  // On one host nothing travels further, so a single fold does it all.
  int runLength(int first) const {
    if (wholeHosts_) {
      return static_cast<int>(topology_.members(topology_.hostOf(first)).size());
    }
    const int size = topology_.size();
    int width = 1;
    while (hosts_ > 1 && first % (2 * width) == 0 && first + width < size &&
           std::min(first + 2 * width, size) <= topology_.runEnd(first)) {
      width *= 2;
    }
    return std::min(width, size - first);
  }

  // A lone rank's value travels as elements, which may be half the bytes.
  bool isFolded(int first) const { return wholeHosts_ || runLength(first) > 1; }

  template <typename Visit>
  void forEachLocalRun(Visit visit) const {
    for (size_t i = 0; i < locals_.size(); i += static_cast<size_t>(runLength(locals_[i]))) {
      visit(locals_[i]);
    }
  }

  Schedule& schedule_;
  const Pattern& pattern_;
  const Topology& topology_;
  int rank_;
  int root_;
  int host_;
  int hosts_;
  bool wholeHosts_;
  std::span<const int> locals_;
  Slices slices_;
  std::vector<Handled> handled_;
};

}  // namespace

void hierarchical(Schedule& schedule, const Problem& problem, const Topology& topology, int rank) {
  Hierarchy(schedule, problem, topology, rank).build();
}

}  // namespace allfold::detail
