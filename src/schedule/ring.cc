// Each slice starts at another rank and is rounded at every hop, so a ring is for relaxed mode.
#include "schedule/algorithms.h"

namespace allfold::detail {

void ring(Schedule& schedule, const Problem& problem, int rank, int size) {
  const Region in = problem.input();
  const Region out = problem.output();
  if (size == 1) {
    schedule.beginRound();
    schedule.copy(in, out);
    return;
  }
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  const Partition parts(problem.count, size, problem.elementSize);
  const auto behind = [&](int hops) { return parts.slice((rank + 2 * size - hops) % size); };
  const Region inbox = schedule.allocate(
      Space::elements, std::max(parts.slice(0).count, parts.slice(size - 1).count));

  // Each slice goes round once, and every rank adds its share.
  for (int hop = 0; hop < size - 1; ++hop) {
    const Slice arriving = behind(hop + 1);
    schedule.beginRound();
    schedule.send(next, (hop == 0 ? in : out)[behind(hop)]);
    schedule.source(schedule.receive(previous, inbox[{0, arriving.count}]));
    schedule.source(in[arriving]);
    schedule.fold(out[arriving]);
  }

  // Then the finished slice goes round again.
  for (int hop = size - 1; hop < 2 * (size - 1); ++hop) {
    schedule.beginRound();
    schedule.send(next, out[behind(hop)]);
    schedule.receive(previous, out[behind(hop + 1)]);
  }
}

}  // namespace allfold::detail
