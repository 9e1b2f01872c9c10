// Hosts with caches and NUMA nodes as levels, on machines that hwloc makes up. No rank is bound.
#include <csignal>
#include <cstdlib>

#include "jobs/job.h"
#include "jobs/mixer.h"

namespace allfold::test {
namespace {

Communicator withLevels(Rank& self, const char* machine, int ranksPerHost = 1000) {
  setenv("HWLOC_SYNTHETIC", machine, 1);
  Options options = Route{"", ranksPerHost}.optionsOf(self.rank);
  options.algorithm = Algorithm::hierarchical;
  return self.connect(options);
}

constexpr const char* kSmallMachine = "pack:2 [numa] l3:2 core:2 pu:2";

void mix(int size, const char* machine, int ranksPerHost, std::string_view groups, int calls) {
  SCOPED_TRACE(testing::Message() << size << " ranks on " << machine);
  Job(size, [&](Rank& self) {
    Communicator comm = withLevels(self, machine, ranksPerHost);
    EXPECT_TRUE(self.rank >= ranksPerHost || comm.describe().find(groups) != std::string::npos)
        << comm.describe();
    for (const int odd : {0, size / 2, size - 1}) {
      std::vector<int> data(70'000);
      for (const size_t count : {size_t{0}, size_t{2}, data.size()}) {
        EXPECT_TRUE(fails(ErrorCode::mismatch, {"count"}, [&] {
          comm.allreduce(data.data(), data.data(), self.rank == odd ? count : 1, Op::sum);
        }));
      }
      EXPECT_TRUE(refuses({"null"},
                          [&] { comm.broadcast(self.rank == odd ? nullptr : data.data(), 1, 1); }));
    }
    EXPECT_TRUE(sums(comm, 1024));
    EXPECT_TRUE(ranksPerHost < size || comm.describeLastCall() == "in the handshake");
    EXPECT_TRUE(sums(comm, 1'500'000));
    Mixer mixer(std::move(comm), 1, 40);
    for (int call = 0; call < calls; ++call) {
      EXPECT_TRUE(mixer.step()) << "at call " << call;
    }
  }).expectSuccess(20min);
}

TEST(Levels, KeepTheBitsOfEveryCall) {
  mix(3, kSmallMachine, 1000, "groups of 2 (", 400);
  mix(7, kSmallMachine, 1000, "groups of 2 and 4 (", 400);
  mix(9, kSmallMachine, 5, "groups of 2 and 4 and Gloo", 200);
}

TEST(FullLevels, OnTwoSocketsOfManyCores) {
  mix(41, "pack:2 [numa] l3:3 core:8 pu:1", 1000, "groups of 8 (", 300);
  mix(64, "pack:2 [numa] l3:4 core:8 pu:1", 1000, "groups of 8 and 32 (", 300);
}

TEST(Levels, EveryRankNoticesADeath) {
  for (const int victim : {0, 2, 5}) {
    Job job(6, [](Rank& self) {
      Communicator comm = withLevels(self, kSmallMachine);
      self.reach(1);
      while (sums(comm) && sums(comm, 100'000)) {
      }
    });
    job.awaitAll(1);
    job.signal(victim, SIGKILL);
    for (int rank = 0; rank < 6; ++rank) {
      EXPECT_TRUE(rank == victim || job.wait(rank, 10s).blamed == victim) << rank;
    }
  }
}

}  // namespace
}  // namespace allfold::test
