// allfold's own communicators on a simulated network. Each rank is a coroutine of this thread.
#pragma once

#include <allfold/communicator.h>

#include <functional>
#include <memory>

#include "sim/network.h"

namespace bench::sim {

struct Outcome {
  double time = 0;  // From when all ranks start until the last one ends, in nanoseconds.
  Traffic traffic{};
};

class Job {
 public:
  /// Without `movesData`, a call that is too large for the handshake is only timed, and touches no
  /// buffer.
  Job(const Cluster& cluster, bool movesData);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// Runs `work` on every rank. If any rank throws, the exception is rethrown here, and the job
  /// cannot be used again.
  Outcome run(const std::function<void(allfold::Communicator&)>& work);

  allfold::Communicator& firstRank();

 private:
  class Ranks;
  std::unique_ptr<Ranks> ranks_;
};

}  // namespace bench::sim
