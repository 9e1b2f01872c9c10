// The collectives other than allreduce. Each rank talks straight to every other, so only elements
// travel and each is folded once.
#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

/// Starts after `rank`, so that no rank gets all its messages at once.
template <typename Visit>
void forEachPeer(int rank, int size, Visit visit) {
  for (int step = 1; step < size; ++step) {
    visit((rank + step) % size);
  }
}

/// One round, which folds every rank's `share(rank)` into `out`.
template <typename Share>
void scatterAndFold(Schedule& schedule, int rank, int size, Share share, Region out) {
  schedule.beginRound();
  forEachPeer(rank, size, [&](int peer) { schedule.send(peer, share(peer)); });
  for (int peer = 0; peer < size; ++peer) {
    schedule.source(peer == rank
                        ? share(rank)
                        : schedule.receive(peer, schedule.allocate(Space::elements, out.count)));
  }
  schedule.fold(out);
}

Region block(const Problem& problem, Space space, int rank) {
  return {space, static_cast<size_t>(rank) * problem.blockStride, problem.count};
}

}  // namespace

void directReduceScatter(Schedule& schedule, const Problem& problem, int rank, int size) {
  const auto share = [&](int peer) { return block(problem, Space::input, peer); };
  scatterAndFold(schedule, rank, size, share, problem.output());
}

void directAllgather(Schedule& schedule, const Problem& problem, int rank, int size) {
  schedule.beginRound();
  forEachPeer(rank, size, [&](int peer) {
    schedule.send(peer, problem.input());
    schedule.receive(peer, block(problem, Space::output, peer));
  });
  schedule.copy(problem.input(), block(problem, Space::output, rank));
}

void directReduce(Schedule& schedule, const Problem& problem, int rank, int size) {
  const Partition parts(problem.count, size, problem.elementSize);
  const auto share = [&](int peer) { return problem.input()[parts.slice(peer)]; };
  const Slice mine = parts.slice(rank);
  const Region result = rank == problem.root ? problem.output()[mine]
                                             : schedule.allocate(Space::elements, mine.count);
  scatterAndFold(schedule, rank, size, share, result);

  schedule.beginRound();
  if (rank == problem.root) {
    forEachPeer(rank, size,
                [&](int peer) { schedule.receive(peer, problem.output()[parts.slice(peer)]); });
  } else {
    schedule.send(problem.root, result);
  }
}

// The root deals a slice to each other rank, and they swap them: its link carries the data once.
void directBroadcast(Schedule& schedule, const Problem& problem, int rank, int size) {
  const int root = problem.root;
  const Partition parts(problem.count, std::max(size - 1, 1), problem.elementSize);
  const auto share = [&](int peer) {
    return problem.output()[parts.slice(peer > root ? peer - 1 : peer)];
  };
  schedule.beginRound();
  if (rank == root) {
    forEachPeer(rank, size, [&](int peer) { schedule.send(peer, share(peer)); });
  } else {
    schedule.receive(root, share(rank));
  }

  schedule.beginRound();
  forEachPeer(rank, size, [&](int peer) {
    if (rank != root && peer != root) {
      schedule.send(peer, share(rank));
      schedule.receive(peer, share(peer));
    }
  });
}

}  // namespace allfold::detail
