// Results on more hosts than a test could start processes for.
#include <allfold/custom.h>

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "sim/clusters.h"
#include "support/variable.h"

namespace allfold::test {
namespace {

void expectRight(const Cluster& cluster, std::initializer_list<size_t> sizes) {
  bench::sim::Job job(cluster, true);
  int turn = 0;
  for (size_t index = 0; index + 1 < bench::kCollectiveNames.size(); ++index) {
    for (const size_t bytes : sizes) {
      for (const Reduction reduction :
           {Reduction(DataType::bfloat16, Op::sum), Reduction(DataType::int8, Op::max),
            Reduction(DataType::int32, Op::avg)}) {
        Workload workload = workloadOf(cluster, static_cast<Collective>(index), bytes, reduction);
        workload.root = hasRoot(workload.collective) ? ++turn * 7 % workload.ranks : 0;
        workload.variable = workload.hasBlocks() && ++turn % 3 == 0;
        if (workload.reduces() || reduction.op() == Op::sum) {
          const bench::sim::Result result = measure(job, cluster, workload, true);
          EXPECT_EQ(result.wrong, 0)
              << workload.collectiveName() << " of " << bytes << " bytes of " << workload.typeName()
              << " on " << cluster.hosts.size() << " hosts, " << result.choice;
        }
      }
    }
  }
}

TEST(Simulated, ResultsAreRightOnOddAndUnevenHosts) {
  for (const Cluster& cluster :
       {at10Gbit(13), at100Gbit(37), at10Gbit(5, 3), Cluster{{18, 1, 20, 2}}}) {
    expectRight(cluster, {8, 3 * kKiB, 150 * kKiB});
  }
  expectRight(at100Gbit(9, 2), {3 * kMiB});
}

TEST(Simulated, ResultsAreRightWhenPacked) {
  const Variable packs("ALLFOLD_COMPRESS", "lossless");
  for (const Cluster& cluster : {at100Gbit(19), at10Gbit(5, 3), Cluster{{18, 1, 3, 2}}}) {
    expectRight(cluster, {20 * kKiB, 300 * kKiB});
  }
}

TEST(FullSimulated, ResultsAreRightOnManyHosts) {
  for (const Cluster& cluster : {at10Gbit(65), at100Gbit(130), at10Gbit(21, 6), at100Gbit(4, 40)}) {
    expectRight(cluster, {8, 3 * kKiB, 40 * kKiB, 600 * kKiB});
  }
  for (size_t hosts = 2; hosts <= 40; ++hosts) {
    expectRight(at10Gbit(hosts, hosts % 3 == 0 ? 2 : 1), {8, kKiB, 64 * kKiB});
  }
}

/// Rank 3's block is a thousand times the others'.
std::vector<size_t> oneLongBlock(const Cluster& cluster) {
  std::vector<size_t> counts(static_cast<size_t>(cluster.ranks()), 300);
  counts[3] *= 1000;
  counts[1] = 0;
  return counts;
}

TEST(Simulated, ALongBlockCostsItsBytes) {
  for (const Cluster& cluster : {at10Gbit(40), at10Gbit(6, 4)}) {
    const std::vector<size_t> counts = oneLongBlock(cluster);
    std::vector<size_t> starts(counts.size() + 1);
    std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
    std::vector<int> all(starts.back());
    std::iota(all.begin(), all.end(), 0);
    const double wire = static_cast<double>(all.size() * sizeof(int)) * cluster.byteTime;
    bench::sim::Job job(cluster, true);
    const auto expectQuick = [&](const char* name, const auto& work) {
      EXPECT_LT(
          job.run([&](Communicator& comm) { work(comm, static_cast<size_t>(comm.rank())); }).time,
          2.5 * wire)
          << name;
    };
    expectQuick("allgatherv", [&](Communicator& comm, size_t rank) {
      std::vector<int> out(all.size());
      comm.allgatherv(&all[starts[rank]], out.data(), counts, DataType::int32);
      EXPECT_EQ(out, all);
    });
    expectQuick("reduceScatterv, over its input", [&](Communicator& comm, size_t rank) {
      std::vector<int> values = all;
      comm.reduceScatterv(values.data(), values.data(), counts, {DataType::int32, Op::sum});
      std::vector<int> expected = all;
      for (size_t i = 0; i < counts[rank]; ++i) {
        expected[i] = all[starts[rank] + i] * comm.size();
      }
      EXPECT_EQ(values, expected);
    });
    expectQuick("gatherv", [&](Communicator& comm, size_t rank) {
      std::vector<int> out(all.size());
      comm.gatherv(&all[starts[rank]], out.data(), counts, DataType::int32, 9);
      EXPECT_TRUE(rank != 9 || out == all);
    });
  }
}

TEST(Simulated, RanksThatDisagreeAllHearOfItAndGoOn) {
  bench::sim::Job job(at10Gbit(23, 2), true);
  for (const size_t count : {1, 300, 100'000}) {
    job.run([&](Communicator& comm) {
      std::vector<float> values(count + 1, 1);
      std::optional<Error> error;
      try {
        comm.allreduce(values.data(), values.data(), count + (comm.rank() == 29 ? 1 : 0), Op::sum);
      } catch (const Error& thrown) {
        error = thrown;
      }
      EXPECT_TRUE(error && error->code() == ErrorCode::mismatch && error->rank() == 29);
      comm.allreduce(values.data(), values.data(), count, Op::sum);
      EXPECT_EQ(values.front(), 46);
    });
  }
}

}  // namespace
}  // namespace allfold::test
