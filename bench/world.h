// The ranks of a run, started by mpirun or by hand.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "settings.h"

namespace gloo {
class Context;
}  // namespace gloo

namespace bench {

class World {
 public:
  explicit World(const Settings& settings);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// A new context. Gloo tunes its sockets to what was sent before, so contenders must not share
  /// one. Collective, in a build with Gloo.
  std::shared_ptr<gloo::Context> connectGloo();

  /// Over the engine that the settings name. Collective.
  allfold::Communicator connect(const allfold::Options& options = {});

 private:
  const Settings& settings_;
  int rank_ = 0;
  int size_ = 1;
  [[maybe_unused]] int contexts_ = 0;
};

/// What the launcher calls this process, before MPI can say.
int launcherRank();

}  // namespace bench
