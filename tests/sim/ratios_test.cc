// allfold against the textbook and the link. Simulated time is the same in every run.
#include <gtest/gtest.h>

#include <cmath>
#include <iostream>

#include "sim/clusters.h"

namespace allfold::test {
namespace {

using bench::sim::Job;
using bench::sim::Result;

constexpr std::array kScaling{Collective::allreduce, Collective::reduceScatter,
                              Collective::allgather, Collective::reduce, Collective::broadcast};

void expectAhead(std::span<const Cluster> clusters, size_t step) {
  std::array<std::vector<double>, kScaling.size()> ratios;
  double furthestFromBound = 0;
  for (const Cluster& cluster : clusters) {
    Job job(cluster, false);
    for (size_t index = 0; index < kScaling.size(); ++index) {
      for (size_t bytes = 32 * kMiB; bytes >= 8; bytes /= step) {
        const Workload workload = workloadOf(cluster, kScaling[index], bytes);
        if (workload.bytes() > bytes) {
          break;
        }
        const Result result = measure(job, cluster, workload, false);
        const double ratio = ratios[index].emplace_back(result.outcome.time / result.textbook.time);
        SCOPED_TRACE(testing::Message()
                     << workload.collectiveName() << " of " << bytes << " bytes on "
                     << cluster.hosts.size() << 'x' << cluster.hosts.front() << " at "
                     << 8 / cluster.byteTime << " Gbit/s: " << result.choice);
        EXPECT_LE(ratio, 1.3);
        if (bytes == 32 * kMiB && workload.reduces() && !hasRoot(workload.collective)) {
          EXPECT_LE(result.outcome.time, 1.15 * result.bound);
          furthestFromBound = std::max(furthestFromBound, result.outcome.time / result.bound);
        }
      }
    }
  }
  for (size_t index = 0; index < kScaling.size(); ++index) {
    double logarithms = 0;
    for (const double ratio : ratios[index]) {
      logarithms += std::log(ratio);
    }
    const double mean = std::exp(logarithms / static_cast<double>(ratios[index].size()));
    EXPECT_LT(mean, 1);
    std::cout << bench::kCollectiveNames.at(static_cast<size_t>(kScaling[index]))
              << ", simulated: " << mean << " of the textbook's time in the mean of "
              << ratios[index].size() << " cells, and " << std::ranges::max(ratios[index])
              << " at worst\n";
  }
  std::cout << "32 MiB: " << furthestFromBound << " of the bound at worst\n";
}

TEST(Ratios, AreAheadOfTheTextbook) {
  expectAhead(std::array{at10Gbit(12), at100Gbit(65), at10Gbit(16, 8)}, 16);
}

TEST(FullRatios, AreAheadOfTheTextbook) {
  std::vector<Cluster> clusters;
  for (const auto& [hosts, perHost] : {std::pair<size_t, int>{8, 1},
                                       {12, 1},
                                       {65, 1},
                                       {100, 1},
                                       {250, 1},
                                       {1000, 1},
                                       {1024, 1},
                                       {16, 8},
                                       {128, 8},
                                       {16, 64}}) {
    clusters.insert(clusters.end(), {at10Gbit(hosts, perHost), at100Gbit(hosts, perHost)});
  }
  expectAhead(clusters, 2);
}

TEST(Ratios, MessagesStayLongOnLargeHosts) {
  for (const Cluster& cluster : {Cluster{std::vector(8, 8), 10'000, 3'000, 0.32},
                                 Cluster{std::vector(4, 64), 10'000, 3'000, 0.32}}) {
    Job job(cluster, false);
    for (const Collective collective : kScaling) {
      const Result result =
          measure(job, cluster, workloadOf(cluster, collective, 16 * kMiB), false);
      const auto [messages, bytes, most] = result.outcome.traffic;
      EXPECT_GE(bytes / messages, (cluster.hosts.size() == 8 ? 64 : 40) * kKiB)
          << result.workload.collectiveName() << ": " << result.choice;
    }
  }
}

TEST(Ratios, SmallCallsTakeFewMessages) {
  const Cluster cluster = at10Gbit(120);
  Job job(cluster, false);
  for (size_t index = 0; index < bench::kCollectiveNames.size(); ++index) {
    const Result result =
        measure(job, cluster, workloadOf(cluster, static_cast<Collective>(index), 4 * kKiB), false);
    EXPECT_LE(result.outcome.traffic.mostMessages, 16) << result.workload.collectiveName();
  }
}

TEST(Ratios, OnlyFloatingSumsPayForTheOrder) {
  const Cluster cluster{{3, 3}, 25'000, 3'000, 8};
  Job job(cluster, false);
  const auto shareOfLink = [&](DataType type, Op op) {
    const Result result = measure(
        job, cluster, workloadOf(cluster, Collective::allreduce, 8 * kMiB, {type, op}), false);
    return result.bound / result.outcome.time;
  };
  EXPECT_GT(shareOfLink(DataType::uint32, Op::sum), 0.98);
  EXPECT_GT(shareOfLink(DataType::bfloat16, Op::max), 0.98);
  EXPECT_GT(shareOfLink(DataType::boolean, Op::logicalOr), 0.98);
  EXPECT_NEAR(shareOfLink(DataType::float32, Op::sum), 2.0 / 3, 0.02);
}

}  // namespace
}  // namespace allfold::test
