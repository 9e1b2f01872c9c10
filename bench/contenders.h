// The allreduce implementations that a run compares.
#pragma once

#include <allfold/communicator.h>

#include <functional>
#include <string>
#include <vector>

#include "calls.h"
#include "workload.h"

namespace bench {

class World;

/// Sets up whatever can be reused between calls. Empty if it cannot run this workload.
using Prepare = std::function<Call(const Workload& workload, const void* in, void* out)>;

struct Contender {
  std::string name;
  Prepare prepare;

  /// For a peer with threads of its own, which suffer if they must share the rank's one core: the
  /// same peer with its threads unbound. It is timed both ways, and the faster counts.
  Prepare prepareUnbound{};

  Promise promise = Promise::anyOrder;

  /// Whether it sums float32 of the same size, whatever the row is.
  bool baseline = false;

  std::string version{};
  std::vector<std::string> settings{};
};

std::string peerNames();
bool isAllfold(const std::string& name);
bool isPeerName(const std::string& name);

/// Collective.
Contender makePeer(const std::string& name, World& world);

// These exist in a build with their engine. Gloo's algorithms run with Gloo's own reducers.
Contender makeMpiPeer();
Contender makeGlooPeer(const std::string& name, World& world);

}  // namespace bench
