// The allreduce implementations that a run compares.
#pragma once

#include <allfold/communicator.h>

#include <functional>
#include <string>
#include <vector>

#include "workload.h"

namespace bench {

class World;

using Call = std::function<void()>;

struct Contender {
  std::string name;

  /// Sets up whatever can be reused between calls. Empty if it cannot run this workload.
  std::function<Call(const Workload& workload, const void* in, void* out)> prepare;

  Promise promise = Promise::anyOrder;

  /// Whether it sums float32 of the same size, whatever the row is.
  bool baseline = false;
};

Call prepareAllfold(allfold::Collectives& calls, const Workload& workload, const void* in,
                    void* out);

std::string peerNames();
bool isAllfold(const std::string& name);
bool isPeerName(const std::string& name);

/// Collective.
Contender makePeer(const std::string& name, World& world);

/// Gloo's algorithms with Gloo's own reducers.
std::vector<std::string> glooPeerNames();
Contender makeGlooPeer(const std::string& name, World& world);

}  // namespace bench
