#pragma once

#include "base/transport.h"
#include "shm/host_group.h"
#include "topology/topology.h"

namespace allfold::detail {

/// Pipes to every rank: in shared memory to those on this host, and on the network to the others.
/// `host` is null if this rank shares no memory. `packs` says whether packing pays on the network.
std::unique_ptr<Pipes> routePipes(const Topology& topology, HostGroup* host, Transport& network,
                                  std::chrono::milliseconds timeout, std::function<bool()> packs);

}  // namespace allfold::detail
