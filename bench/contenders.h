// The implementations that a run compares.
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
  Prepare prepare{};

  /// For a peer with threads of its own, which suffer if they must share the rank's one core: the
  /// same peer with its threads unbound. It is timed both ways, and the faster counts.
  Prepare prepareUnbound{};

  /// For a peer that has asynchronous allreduces. Any other's calls run on a worker thread.
  std::function<Start(const Workload& workload, const void* in, void* out)> prepareAsync{};

  /// In the place of `prepare`, for the floor. It returns a call whose result means nothing, and
  /// the buffer that takes the input.
  std::function<std::pair<Call, std::byte*>(const Workload& workload)> prepareInOwnBuffer{};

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
Contender makeFloor(World& world);

// These exist in a build with their engine. Gloo's algorithms run with Gloo's own reducers.
Contender makeMpiPeer();
Contender makeGlooPeer(const std::string& name, World& world);

}  // namespace bench
