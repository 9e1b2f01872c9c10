// What a rank has for the calls that go through its host's memory.
#pragma once

#include "run/host_handshake.h"
#include "shm/peer_buffers.h"
#include "shm/staging.h"
#include "topology/topology.h"

namespace allfold::detail {

struct HostLevel {
  HostLevel(HostGroup& members, const Topology& topology, std::span<const ProcessHandle> processes)
      : group(members),
        handshake(members, topology.hostTree(), topology.hostCount() > 1),
        staging(members),
        peers(members, processes, topology.hostCount() > 1) {}

  HostGroup& group;
  HostHandshake handshake;
  Staging staging;
  PeerBuffers peers;
};

}  // namespace allfold::detail
