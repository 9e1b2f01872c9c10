// The ring allreduce. Each slice starts at a different rank and is rounded at every hop, so the
// ring needs relaxed mode.
#include "schedule/algorithms.h"

namespace allfold::detail {

void ring(Schedule& schedule, int rank, int size) {
  schedule.units = static_cast<uint32_t>(size);
  const Region in = schedule.input();
  const Region out = schedule.output();
  if (size == 1) {
    schedule.beginRound();
    schedule.fold({in}, out);
  }
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  const auto behind = [&](int hops) {
    return Slice{static_cast<size_t>((rank + 2 * size - hops) % size), 1};
  };

  // Each slice goes round once, and every rank adds its share.
  for (int hop = 0; hop < size - 1; ++hop) {
    const Slice arriving = behind(hop + 1);
    schedule.beginRound();
    schedule.send(next, (hop == 0 ? in : out)[behind(hop)]);
    const Region sum = schedule.allocate(Form::element, in[arriving].piece);
    schedule.fold({schedule.receive(previous, sum), in[arriving]}, out[arriving]);
  }

  // Then the finished slice goes round again.
  for (int hop = size - 1; hop < 2 * (size - 1); ++hop) {
    schedule.beginRound();
    schedule.send(next, out[behind(hop)]);
    schedule.receive(previous, out[behind(hop + 1)]);
  }
}

}  // namespace allfold::detail
