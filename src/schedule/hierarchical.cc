// Fold within each host, cross the network once per slice, spread within each host.
//
// The buffer is cut into slices. On every host each slice has a handler, and the hosts take turns
// to own them. A host may fold only those of its ranks that form a subtree of the one order, here
// called a block, so scattered placements send several values per slice. In relaxed mode a whole
// host is one block.
#include <algorithm>

#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

class Hierarchy {
 public:
  Hierarchy(Schedule& schedule, const Problem& problem, const Topology& topology, int rank)
      : schedule_(schedule),
        problem_(problem),
        topology_(topology),
        rank_(rank),
        host_(topology.hostOf(rank)),
        locals_(topology.members(host_)),
        sliceCount_(topology.hostCount() * topology.largestHost()),
        slices_(problem.count, sliceCount_, problem.elementSize),
        handled_(elementsHandledBy(rank)) {}

  void build() {
    foldWithinHost();
    foldAcrossHosts();
    shareAcrossHosts();
    spreadWithinHost();
  }

 private:
  void foldWithinHost() {
    schedule_.beginRound(Link::host);
    received_ = schedule_.allocate(Space::elements, locals_.size() * handled_.count);
    folded_ = schedule_.allocate(Space::partials, (locals_.size() + 1) / 2 * handled_.count);
    for (const int peer : locals_) {
      if (peer != rank_) {
        schedule_.send(peer, problem_.input()[elementsHandledBy(peer)]);
        schedule_.receive(peer, inputOf(peer));
      }
    }
    forEachLocalBlock([&](int first) {
      if (isFolded(first)) {
        const auto index = static_cast<size_t>(topology_.indexOnHost(first));
        for (const int member : locals_.subspan(index, static_cast<size_t>(blockSize(first)))) {
          schedule_.source(inputOf(member));
        }
        schedule_.fold(localValue(first, handled_));
      }
    });
  }

  void foldAcrossHosts() {
    schedule_.beginRound(Link::network);
    forEachHandledSlice([&](int slice, int owner) {
      const Slice range = slices_.slice(slice);
      if (owner != rank_) {
        forEachLocalBlock([&](int first) { schedule_.send(owner, localValue(first, range)); });
        return;
      }
      if (problem_.mode == Mode::relaxed) {
        for (int host = 0; host < topology_.hostCount(); ++host) {
          schedule_.source(fetch(topology_.members(host).front(), slice));
        }
      } else {
        addSubtree(0, topology_.size(), slice);
      }
      schedule_.fold(problem_.output()[range]);
    });
  }

  void shareAcrossHosts() {
    schedule_.beginRound(Link::network);
    forEachHandledSlice([&](int slice, int owner) {
      const Region result = problem_.output()[slices_.slice(slice)];
      if (owner != rank_) {
        schedule_.receive(owner, result);
        return;
      }
      for (int step = 1; step < topology_.hostCount(); ++step) {
        schedule_.send(handler((host_ + step) % topology_.hostCount(), slice), result);
      }
    });
  }

  void spreadWithinHost() {
    schedule_.beginRound(Link::host);
    for (const int peer : locals_) {
      if (peer != rank_) {
        schedule_.send(peer, problem_.output()[handled_]);
        schedule_.receive(peer, problem_.output()[elementsHandledBy(peer)]);
      }
    }
  }

  // Adds the operands whose fold is that of ranks [first, end). Blocks of one size and form are
  // those operands as they stand; otherwise each half is folded first.
  void addSubtree(int first, int end, int slice) {
    const int width = blockSize(first);
    bool even = true;
    for (int block = first; even && block < end; block += width) {
      even = blockSize(block) == std::min(width, end - block) && isFolded(block) == isFolded(first);
    }
    if (even) {
      for (int block = first; block < end; block += width) {
        schedule_.source(fetch(block, slice));
      }
      return;
    }
    const auto foldHalf = [&](int from, int to) {
      if (blockSize(from) == to - from && isFolded(from)) {
        return fetch(from, slice);
      }
      addSubtree(from, to, slice);
      return schedule_.fold(schedule_.allocate(Space::partials, slices_.slice(slice).count));
    };
    const int middle = first + (1 << (log2ceil(end - first) - 1));
    const Region left = foldHalf(first, middle);
    const Region right = foldHalf(middle, end);
    schedule_.source(left);
    schedule_.source(right);
  }

  // The value of the block that starts at rank `first`, received if another host has it.
  Region fetch(int first, int slice) {
    const Slice range = slices_.slice(slice);
    const int host = topology_.hostOf(first);
    if (host == host_) {
      return localValue(first, range);
    }
    const Space space = isFolded(first) ? Space::partials : Space::elements;
    return schedule_.receive(handler(host, slice), schedule_.allocate(space, range.count));
  }

  Region localValue(int first, Slice range) const {
    // Folded blocks have two ranks or more, or are alone, so halving keeps their places apart.
    const Region whole =
        isFolded(first) ? row(folded_, topology_.indexOnHost(first) / 2) : inputOf(first);
    return whole[{range.offset - handled_.offset, range.count}];
  }

  Region inputOf(int local) const {
    return local == rank_ ? problem_.input()[handled_]
                          : row(received_, topology_.indexOnHost(local));
  }

  Region row(Region rows, int index) const {
    return rows[{static_cast<size_t>(index) * handled_.count, handled_.count}];
  }

  int blockSize(int first) const {
    if (problem_.mode == Mode::relaxed) {
      return static_cast<int>(topology_.members(topology_.hostOf(first)).size());
    }
    const int size = topology_.size();
    int width = 1;
    while (first % (2 * width) == 0 && first + width < size &&
           std::min(first + 2 * width, size) <= topology_.runEnd(first)) {
      width *= 2;
    }
    return std::min(width, size - first);
  }

  // A lone rank's value travels as elements, which may be half the bytes.
  bool isFolded(int first) const { return problem_.mode == Mode::relaxed || blockSize(first) > 1; }

  template <typename Visit>
  void forEachLocalBlock(Visit visit) const {
    for (size_t i = 0; i < locals_.size(); i += static_cast<size_t>(blockSize(locals_[i]))) {
      visit(locals_[i]);
    }
  }

  template <typename Visit>
  void forEachHandledSlice(Visit visit) const {
    const Slice mine = handlers(host_).slice(topology_.indexOnHost(rank_));
    for (size_t i = 0; i < mine.count; ++i) {
      const auto slice = static_cast<int>(mine.offset + i);
      visit(slice, handler(slice % topology_.hostCount(), slice));
    }
  }

  // Deals slice numbers to a host's ranks, one by one: hence an element size of a whole line.
  Partition handlers(int host) const {
    return {static_cast<size_t>(sliceCount_), static_cast<int>(topology_.members(host).size()),
            kCacheLineBytes};
  }

  int handler(int host, int slice) const {
    const int index = handlers(host).owner(static_cast<size_t>(slice));
    return topology_.members(host)[static_cast<size_t>(index)];
  }

  Slice elementsHandledBy(int local) const {
    const Slice numbers = handlers(host_).slice(topology_.indexOnHost(local));
    const Slice first = slices_.slice(static_cast<int>(numbers.offset));
    const Slice last = slices_.slice(static_cast<int>(numbers.offset + numbers.count - 1));
    return {first.offset, last.offset + last.count - first.offset};
  }

  Schedule& schedule_;
  const Problem& problem_;
  const Topology& topology_;
  int rank_;
  int host_;
  std::span<const int> locals_;
  int sliceCount_;
  Partition slices_;
  Slice handled_;
  Region received_;  // A row of the handled elements for each local rank,
  Region folded_;    // and for each local block.
};

}  // namespace

void hierarchical(Schedule& schedule, const Problem& problem, const Topology& topology, int rank) {
  Hierarchy(schedule, problem, topology, rank).build();
}

}  // namespace allfold::detail
