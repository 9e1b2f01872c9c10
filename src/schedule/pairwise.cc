// A schedule of one round, in which each block goes straight to every rank that gets it. That is
// best for a block with only one receiver, which then crosses at most one link, and for most calls
// within a host.
#include <algorithm>

#include "schedule/algorithms.h"

namespace allfold::detail {

void pairwise(Schedule& schedule, const Problem& problem, const Topology& topology, int rank,
              std::span<const int> peers) {
  const Pattern& pattern = problem.pattern();
  const auto flows = [&](int from, int to) {
    return Pattern::includes(pattern.givers, from, problem.root) &&
           Pattern::includes(pattern.getters, to, problem.root);
  };
  const auto blockOf = [&](bool ofOutput, int owner) {
    return Piece{ofOutput,
                 pattern.hasBlocks() ? static_cast<uint32_t>(topology.positionOf(owner)) : 0};
  };
  const auto inputFor = [&](int to) {
    return Region{Space::input,
                  pattern.scatters() ? blockOf(false, to) : blockOf(pattern.gathers(), rank)};
  };
  const auto outputFrom = [&](int from) {
    return Region{Space::output, pattern.gathers() ? blockOf(true, from) : blockOf(false, rank)};
  };
  const bool folds = pattern.folds && flows(rank, rank);
  std::vector sources(folds ? static_cast<size_t>(topology.size()) : 0, inputFor(rank));

  // Each rank sends first to the rank after itself, so that no rank gets all its messages at once.
  schedule.beginRound();
  const auto own = static_cast<size_t>(std::ranges::find(peers, rank) - peers.begin());
  for (size_t step = 1; step < peers.size(); ++step) {
    if (const int to = peers[(own + step) % peers.size()]; flows(rank, to)) {
      schedule.send(to, inputFor(to));
    }
    if (const int from = peers[(own + peers.size() - step) % peers.size()]; folds) {
      sources[static_cast<size_t>(from)] =
          schedule.receive(from, schedule.allocate(Form::element, outputFrom(from).piece));
    } else if (flows(from, rank)) {
      schedule.receive(from, outputFrom(from));
    }
  }
  if (folds) {
    schedule.fold(std::move(sources), outputFrom(rank));
  } else if (flows(rank, rank)) {
    schedule.copy(inputFor(rank), outputFrom(rank));
  }
}

}  // namespace allfold::detail
