// Which sockets the ranks keep, and what they hear of a rank that they have none to.
#include <allfold/custom.h>

#include <csignal>

#include "jobs/job.h"
#include "support/resources.h"

namespace allfold::test {
namespace {

TEST(Connections, OneHostNeedsNone) {
  Job(5, [](Rank& self) {
    const ptrdiff_t before = descriptorCount();
    Communicator comm = self.connect();
    EXPECT_TRUE(sums(comm, 100'000));
    EXPECT_EQ(descriptorCount(), before + 1) << "the host's memory";
  }).expectSuccess();
}

TEST(Connections, AreMadeOnlyToThePeersOfASchedule) {
  constexpr int kHosts = 3;
  constexpr int kPerHost = 4;
  Job(kHosts * kPerHost, [](Rank& self) {
    const auto context = self.connectContext();
    const ptrdiff_t before = descriptorCount() + 2;  // The host's memory, and a listener.
    Options options = Route{"", kPerHost}.optionsOf(self.rank);
    options.algorithm = Algorithm::hierarchical;
    Communicator comm = fromGloo(context, options);
    const int forNotices = self.rank % kPerHost == 0 ? kHosts - 1 : 0;
    EXPECT_EQ(descriptorCount() - before, 2 * forNotices);
    EXPECT_TRUE(sums(comm, 100'000));
    EXPECT_EQ(descriptorCount() - before, forNotices + kHosts - 1);
    const std::vector in(size_t{20'000} * kHosts * kPerHost, self.rank);
    std::vector<int> out(in.size());
    comm.alltoall(in.data(), out.data(), 20'000);
    EXPECT_EQ(out.back(), self.size - 1);
    EXPECT_EQ(descriptorCount() - before, forNotices + self.size - kPerHost);
    // Gloo closes the socket to a rank that has ended, so none ends until all have counted.
    self.reach(1);
    self.awaitAll(1);
  }).expectSuccess();
}

// The handshake joins each of these hosts to only some of the others.
TEST(Connections, ADeathOrAStopIsPassedOnToAll) {
  constexpr int kSize = 20;
  for (const auto& [victim, signal] :
       {std::pair(13, SIGKILL), std::pair(19, SIGKILL), std::pair(19, SIGSTOP)}) {
    SCOPED_TRACE(testing::Message() << "signal " << signal << " to rank " << victim);
    Job job(kSize, [&](Rank& self) {
      Communicator comm =
          self.connect({.hostId = std::to_string(std::min(self.rank, 18)), .timeout = 3s});
      self.reach(1);
      while (sums(comm, 2)) {
      }
    });
    job.awaitAll(1);
    job.signal(victim, signal);
    for (int rank = 0; rank < kSize; ++rank) {
      if (rank != victim) {
        const Outcome& outcome = job.wait(rank, 20s);
        EXPECT_EQ(outcome.blamed, victim) << "rank " << rank << ": " << outcome.message.data();
      }
    }
  }
}

// Only rank 1 is in a call, and it has no connection to any other host.
TEST(Connections, ADeathIsPassedOnByRanksThatAreNotInACall) {
  constexpr int kSize = 20;
  Job job(kSize, [&](Rank& self) {
    Communicator comm = self.connect(Route{"", 2}.optionsOf(self.rank));
    self.reach(1);
    self.rank == 1 ? comm.barrier() : static_cast<void>(pause());
  });
  job.awaitAll(1);
  job.signal(11, SIGKILL);
  EXPECT_EQ(job.wait(1, 10s).blamed, 11);
  for (int rank = 0; rank < kSize; ++rank) {
    if (rank != 1 && rank != 11) {
      job.signal(rank, SIGKILL);
    }
  }
}

// The stopped rank writes its results over their operands, in the other's staging memory.
TEST(Stops, ARankThatWakesLateHarmsNoOtherCommunicator) {
  Job job(3, [](Rank& self) {
    const Reduction stopping = registerReducer<int>(
        "stops once", Commutes::yes, [&](int* out, const int* a, const int* b, size_t count) {
          static std::atomic_flag stopped;
          if (self.rank == 2 && !stopped.test_and_set()) {
            static_cast<void>(raise(SIGSTOP));
          }
          std::transform(a, a + count, b, out, std::plus<>());
        });
    std::optional<Communicator> all = self.connect({.timeout = 500ms});
    Communicator pair = all->split(self.rank / 2, 0);
    std::vector<int> values(1'000'000, 7);
    EXPECT_THROW(all->allreduce(values.data(), values.data(), values.size(), stopping), Error);
    all.reset();
    self.reach(1);
    for (int call = 0; call < 100 && self.rank < 2; ++call) {
      EXPECT_TRUE(sums(pair, values.size()));
    }
  });
  job.await(0, 1);
  job.signal(2, SIGCONT);
  job.expectSuccess();
}

}  // namespace
}  // namespace allfold::test
