// Random collectives, checked against the reference. Every member draws the same ones.
#pragma once

#include <random>

#include "jobs/job.h"

namespace allfold::test {

class Mixer {
 public:
  /// The reference is slow, so the calls are drawn from `cases` that are worked out here.
  Mixer(Communicator comm, unsigned seed, size_t cases);

  /// Makes one call. Now and then this rank comes late, or the call is asynchronous.
  testing::AssertionResult step();

 private:
  enum class Kind : uint8_t {
    allreduce,
    reduceScatter,
    allgather,
    reduce,
    broadcast,
    barrier,
    alltoall,
    gather,
    scatter
  };

  struct Case {
    Kind kind;
    Pair pair;
    size_t count;
    int root;
    Bytes in;
    Bytes expected;
  };

  Case draw();
  void call(const Case& chosen, const std::byte* in, std::byte* out, bool inPlace);

  Communicator comm_;
  std::mt19937_64 shared_;
  std::mt19937_64 own_;
  std::vector<Case> cases_;
  Bytes out_;
  SharedBuffer sharedIn_;
  SharedBuffer sharedOut_;
};

}  // namespace allfold::test
