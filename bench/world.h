// The ranks of a run, started by mpirun or by hand.
#pragma once

#include <allfold/gloo.h>

#include <memory>

#include "settings.h"

namespace bench {

class World {
 public:
  explicit World(const Settings& settings);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Connected at first use, so that a run without Gloo has no I/O thread. Collective.
  const std::shared_ptr<gloo::Context>& glooContext();

  /// Over the engine that the settings name. Collective.
  allfold::Communicator connect(const allfold::Options& options = {});

 private:
  const Settings& settings_;
  int rank_ = 0;
  int size_ = 1;
  std::shared_ptr<gloo::Context> gloo_;
};

/// What the launcher calls this process, before MPI can say.
int launcherRank();

}  // namespace bench
