// The simulated network against closed forms.
#include <gtest/gtest.h>

#include "sim/clusters.h"

namespace allfold::test {
namespace {

constexpr double kHop = 31'000;
constexpr double kByte = 0.8;

double timeOf(const Cluster& cluster, Collective collective, size_t bytes,
              const std::string& name) {
  const auto all = bench::sim::timeAllTextbooks(cluster, workloadOf(cluster, collective, bytes));
  const auto found = std::ranges::find(all, name, &bench::sim::Timed::name);
  return found != all.end() ? found->time : -1;
}

TEST(Model, GivesTheTextbooksTimes) {
  constexpr double kBytes = 256 * kKiB;
  const auto expect = [](Collective collective, const std::string& name, double hops,
                         double buffers) {
    EXPECT_NEAR(timeOf(at10Gbit(16), collective, 256 * kKiB, name),
                hops * kHop + buffers * kBytes * kByte, 1)
        << name;
  };
  expect(Collective::allreduce, "ring", 30, 30.0 / 16);
  expect(Collective::allreduce, "recursive doubling", 4, 4);
  expect(Collective::allreduce, "Rabenseifner", 8, 30.0 / 16);
  expect(Collective::allgather, "Bruck", 4, 15.0 / 16);
  expect(Collective::reduceScatter, "recursive doubling", 4, 15.0 / 16);
  expect(Collective::broadcast, "binomial", 4, 4);
  expect(Collective::reduce, "chain in 8 segments", 15, (15 + 7) / 8.0);
  expect(Collective::alltoall, "pairwise", 1, 15.0 / 16);
}

TEST(Model, LimitsWhatAHostReceives) {
  EXPECT_NEAR(timeOf(at10Gbit(16), Collective::gather, kMiB, "linear"),
              kHop + 15.0 / 16 * kMiB * kByte, 1);
}

TEST(Model, ChargesARankForEachMessage) {
  EXPECT_NEAR(timeOf(at10Gbit(100), Collective::scatter, 400, "linear"), kHop + 98 * 3'000, 4);
  EXPECT_NEAR(timeOf(at10Gbit(100), Collective::gather, 400, "linear"), kHop + 98 * 3'000, 4);
}

TEST(Model, MakesAHostsRanksShareItsLink) {
  const Cluster cluster = at10Gbit(2, 4);
  EXPECT_NEAR(timeOf(cluster, Collective::allreduce, kMiB, "recursive doubling"),
              kHop + 4 * kMiB * kByte, 1);
  EXPECT_NEAR(timeOf(cluster, Collective::allreduce, kMiB, "recursive doubling of leaders"),
              kHop + kMiB * kByte, 1);
}

TEST(Model, MakesARacksHostsShareItsLink) {
  Cluster cluster = at10Gbit(8);
  cluster.rackSize = 4;
  for (const double slowdown : {1, 4}) {
    cluster.oversubscription = slowdown;
    // Two rounds stay within the racks. A message that waits for the uplink then still needs its
    // own.
    const double time = timeOf(cluster, Collective::allreduce, kMiB, "recursive doubling");
    EXPECT_NEAR(time, 3 * kHop + (2 + slowdown) * kMiB * kByte, 0.02 * time);
  }
}

TEST(Model, SkipsOnlyAlgorithmsThatAreSlower) {
  for (const Cluster& cluster : {at10Gbit(7), at100Gbit(5, 3), Cluster{{1, 4, 2}}}) {
    for (size_t index = 0; index < bench::kCollectiveNames.size(); ++index) {
      for (const size_t bytes : {size_t{64}, 16 * kKiB, 256 * kKiB}) {
        Workload workload = workloadOf(cluster, static_cast<Collective>(index), bytes);
        workload.root = 2;
        const double best =
            std::ranges::min(timeAllTextbooks(cluster, workload), {}, &bench::sim::Timed::time)
                .time;
        EXPECT_EQ(timeBestTextbook(cluster, workload).time, best) << workload.collectiveName();
        EXPECT_GE(best + 1,
                  workload.collective == Collective::barrier ? 0 : lowerBound(cluster, workload))
            << workload.collectiveName();
      }
    }
  }
}

TEST(Model, TakesTheSameTimeWithAndWithoutData) {
  const Cluster cluster{{3, 3, 1, 2}};
  bench::sim::Job moving(cluster, true);
  bench::sim::Job timing(cluster, false);
  for (const size_t bytes : {size_t{8}, 64 * kKiB, 2 * kMiB}) {
    const Workload workload = workloadOf(cluster, Collective::allreduce, bytes);
    EXPECT_EQ(measure(moving, cluster, workload, true).outcome.time,
              measure(timing, cluster, workload, false).outcome.time);
  }
}

}  // namespace
}  // namespace allfold::test
