// Allreduce, reduce and broadcast on one host.
//
// On a flat host, the data is cut into one slice for each rank. On a host with levels, the number
// of slices is fixed, so that they stay long on any number of ranks. In every group of the host's
// tree, each slice has a *handler*: a rank that also handles that slice in one of the group's
// children. Values are folded from handler to handler up the tree, and results are copied down it.
// So a slice crosses between two caches or NUMA nodes once in each direction.
#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

class HostLevels {
 public:
  HostLevels(Schedule& schedule, const Problem& problem, const HostTree& tree, int rank)
      : schedule_(schedule),
        pattern_(problem.pattern()),
        tree_(tree),
        rank_(rank),
        root_(problem.root),
        top_(tree.levels() - 1),
        slices_(tree.isFlat() ? tree.size() : HostTree::kMostChildren) {
    schedule.units = static_cast<uint32_t>(slices_);
    for (int slice = 0; slice < slices_; ++slice) {
      values_.push_back(sliceOf(schedule.input(), slice));
    }
  }

  void build() {
    for (int level = 0; pattern_.folds && level <= top_; ++level) {
      inRound([&](int slice) { foldUp(level, slice); });
    }
    if (!pattern_.foldsForAll()) {
      inRound([&](int slice) {
        const int owner = handler(top_, 0, slice);
        pattern_.folds ? pass(owner, root_, slice) : pass(root_, owner, slice);
      });
    }
    for (int level = top_; pattern_.getters != Ranks::root && level >= 0; --level) {
      inRound([&](int slice) { copyDown(level, slice); });
    }
  }

 private:
  static Region sliceOf(const Region& whole, int slice) {
    return whole[{static_cast<size_t>(slice), 1}];
  }

  template <typename Step>
  void inRound(Step step) {
    schedule_.beginRound();
    for (int slice = 0; slice < slices_; ++slice) {
      step(slice);
    }
  }

  /// Returns the rank that handles `slice` in the group of `level` that contains `member`.
  int handler(int level, int member, int slice) const {
    int leader = tree_.leaderOf(member, level);
    for (; level >= 0; --level) {
      leader += slice % tree_.childCount(leader, level) * tree_.width(level - 1);
    }
    return leader;
  }

  /// Visits the handler in each child of this rank's group, in order.
  template <typename Visit>
  void forEachHandlerBelow(int level, int slice, Visit visit) const {
    const int leader = tree_.leaderOf(rank_, level);
    const auto visitHandler = [&](int child) { visit(handler(level - 1, child, slice)); };
    visitHandler(leader);
    tree_.forEachChild(leader, level, visitHandler);
  }

  void foldUp(int level, int slice) {
    if (handler(level - 1, rank_, slice) != rank_) {
      return;
    }
    Region& value = values_[static_cast<size_t>(slice)];
    if (const int above = handler(level, rank_, slice); above != rank_) {
      schedule_.send(above, value);
      return;
    }
    std::vector<Region> sources;
    forEachHandlerBelow(level, slice, [&](int peer) {
      sources.push_back(peer == rank_
                            ? value
                            : schedule_.receive(peer, schedule_.allocate(value.form, value.piece)));
    });
    const bool isResult = level == top_;
    value = schedule_.fold(
        sources, isResult && Pattern::includes(pattern_.getters, rank_, root_)
                     ? sliceOf(schedule_.output(), slice)
                     : schedule_.allocate(isResult ? Form::element : Form::partial, value.piece));
  }

  void copyDown(int level, int slice) {
    if (handler(level - 1, rank_, slice) != rank_) {
      return;
    }
    const int above = handler(level, rank_, slice);
    const auto passTo = [&](int peer) {
      if (pattern_.folds || peer != root_) {
        pass(above, peer, slice);
      }
    };
    above == rank_ ? forEachHandlerBelow(level, slice, passTo) : passTo(rank_);
  }

  /// Does this rank's part, if it has one, in moving a finished slice.
  void pass(int from, int to, int slice) {
    Region& value = values_[static_cast<size_t>(slice)];
    if (from == rank_ && to != rank_) {
      schedule_.send(to, value);
    } else if (to == rank_ && from != rank_) {
      value = schedule_.receive(from, sliceOf(schedule_.output(), slice));
    }
  }

  Schedule& schedule_;
  const Pattern& pattern_;
  const HostTree& tree_;
  int rank_;
  int root_;
  int top_;
  int slices_;
  std::vector<Region> values_;  // For each slice, the latest value that this rank holds.
};

}  // namespace

void throughHostLevels(Schedule& schedule, const Problem& problem, const HostTree& tree, int rank) {
  HostLevels(schedule, problem, tree, rank).build();
}

}  // namespace allfold::detail
