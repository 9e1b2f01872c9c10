// A block that has one getter goes straight there, which crosses one link at most.
#include "schedule/algorithms.h"

namespace allfold::detail {

void pairwise(Schedule& schedule, const Problem& problem, int rank, int size) {
  const Pattern& pattern = problem.pattern();
  const auto flows = [&](int from, int to) {
    return Pattern::includes(pattern.givers, from, problem.root) &&
           Pattern::includes(pattern.getters, to, problem.root);
  };
  const auto blockFor = [&](int to) {
    return Region{Space::input, {pattern.scatters() ? to : size + rank}};
  };
  const auto blockFrom = [&](int from) {
    return Region{Space::output, {pattern.gathers() ? size + from : rank}};
  };
  schedule.beginRound();
  forEachOther(rank, size, [&](int peer) {
    if (flows(rank, peer)) {
      schedule.send(peer, blockFor(peer));
    }
    if (flows(peer, rank)) {
      schedule.receive(peer, blockFrom(peer));
    }
  });
  if (flows(rank, rank)) {
    schedule.copy(blockFor(rank), blockFrom(rank));
  }
}

}  // namespace allfold::detail
