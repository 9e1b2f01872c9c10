// A block that all ranks get goes to one rank of each other host, which shares it there.
#include "schedule/algorithms.h"

namespace allfold::detail {

void spreadFromAll(Schedule& schedule, const Topology& topology, int rank) {
  const int size = topology.size();
  const int host = topology.hostOf(rank);
  const Region own{Space::input, {size + rank}};
  const auto blockOf = [&](int giver) { return Region{Space::output, {size + giver}}; };

  schedule.beginRound();
  schedule.copy(own, blockOf(rank));
  if (topology.hostCount() > 1) {
    forEachOther(host, topology.hostCount(),
                 [&](int other) { schedule.send(topology.proxyOn(other, rank), own); });
    forEachOther(rank, size, [&](int giver) {
      if (topology.proxyOn(host, giver) == rank) {
        schedule.receive(giver, blockOf(giver));
      }
    });
    if (topology.largestHost() > 1) {
      schedule.beginRound();
    }
  }
  for (int giver = 0; giver < size; ++giver) {
    if (const int proxy = topology.proxyOn(host, giver); proxy != rank) {
      schedule.receive(proxy, blockOf(giver));
      continue;
    }
    forEachNeighbour(topology, rank,
                     [&](int peer) { schedule.send(peer, giver == rank ? own : blockOf(giver)); });
  }
}

// The root deals a slice to each other host, and they swap them: its link carries the data once.
void spreadFromRoot(Schedule& schedule, const Topology& topology, int rank, int root) {
  const int hosts = topology.hostCount();
  const int home = topology.hostOf(root);
  const int host = topology.hostOf(rank);
  const int proxy = topology.proxyOn(host, root);
  schedule.units = static_cast<uint32_t>(std::max(hosts - 1, 1));
  const Region data = rank == root ? schedule.input() : schedule.output();
  const auto shareOf = [&](int other) {
    return data[{static_cast<size_t>(other > home ? other - 1 : other), 1}];
  };

  if (hosts > 1) {
    schedule.beginRound();
    if (rank == root) {
      forEachOther(home, hosts, [&](int other) {
        schedule.send(topology.proxyOn(other, root), shareOf(other));
      });
    } else if (rank == proxy) {
      schedule.receive(root, shareOf(host));
    }
  }
  if (hosts > 2) {
    schedule.beginRound();
    forEachOther(host, hosts, [&](int other) {
      if (rank == proxy && host != home && other != home) {
        schedule.send(topology.proxyOn(other, root), shareOf(host));
        schedule.receive(topology.proxyOn(other, root), shareOf(other));
      }
    });
  }
  if (topology.largestHost() > 1) {
    schedule.beginRound();
    if (rank == proxy) {
      forEachNeighbour(topology, rank, [&](int peer) { schedule.send(peer, data); });
    } else {
      schedule.receive(proxy, data);
    }
  }
}

}  // namespace allfold::detail
