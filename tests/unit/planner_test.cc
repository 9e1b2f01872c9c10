#include "schedule/planner.h"

#include <gtest/gtest.h>

#include "schedule/program_cache.h"

namespace allfold::test {
namespace {

using namespace detail;

Topology hostsOf(int size, int perHost) {
  std::vector<int> labels(static_cast<size_t>(size));
  for (int rank = 0; rank < size; ++rank) {
    labels[static_cast<size_t>(rank)] = rank / perHost;
  }
  return Topology(labels);
}

Plan planFor(const Topology& topology, size_t bytes) {
  const Settings settings;
  return Planner(topology, settings)
      .plan(Collective::allreduce, bytes / 4, Reducer::of({DataType::float32, Op::sum}, 2),
            Mode::exact);
}

TEST(Planner, FollowsLatencyThenBandwidth) {
  EXPECT_TRUE(planFor(hostsOf(8, 1), 64).inlines);
  EXPECT_FALSE(planFor(hostsOf(8, 1), kMiB).inlines);
  EXPECT_NE(planFor(hostsOf(256, 1), 16 * kKiB).algorithm, Algorithm::direct);
  EXPECT_NE(planFor(hostsOf(16, 1), 64 * kMiB).algorithm, Algorithm::recursiveDoubling);
  EXPECT_EQ(planFor(hostsOf(16, 4), 64 * kMiB).algorithm, Algorithm::hierarchical);
}

TEST(Programs, ScratchAndSlotsStayWithinTheirLimits) {
  std::vector<Problem> problems;
  for (int value = 1; value <= static_cast<int>(Algorithm::hierarchical); ++value) {
    problems.push_back({.algorithm = static_cast<Algorithm>(value), .base = 4});
  }
  for (const Collective collective :
       {Collective::reduceScatter, Collective::reduce, Collective::allgather, Collective::broadcast,
        Collective::gather, Collective::scatter, Collective::alltoall}) {
    problems.push_back({collective});
  }
  for (const auto& [size, perHost] :
       {std::pair{2, 1}, {7, 3}, {8, 8}, {24, 8}, {64, 64}, {130, 1}, {192, 192}}) {
    const Topology topology = hostsOf(size, perHost);
    for (const int rank : {0, size - 1}) {
      ProgramCache cache(topology, rank);
      for (const Problem& problem : problems) {
        const Program& program = cache.get({problem, Access::staged, 2, 4});
        const size_t packed = 2 * packedBlocks(problem.pattern(), size) * program.units;
        EXPECT_EQ(program.key.access, Access::staged);
        EXPECT_LE(program.unitLimit * program.slotBytes, kSlotBytes);
        EXPECT_LE(program.unitLimit * (program.scratchBytes + packed) * program.lanes,
                  kScratchLimit);
      }
    }
  }
}

TEST(Programs, AreMadeOnce) {
  const Topology topology = hostsOf(8, 4);
  ProgramCache cache(topology, 1);
  const Program* first = &cache.get({});
  for (int root = 0; root < 8; ++root) {
    cache.get({{.collective = Collective::broadcast, .root = root}});
  }
  EXPECT_EQ(&cache.get({}), first);
}

TEST(Programs, UseTheNetworkIfNotOneElementFitsASlot) {
  const Topology topology = hostsOf(192, 192);
  ProgramCache cache(topology, 0);
  const Program& program = cache.get({{}, Access::staged, 4096, 4096});
  EXPECT_TRUE(program.usesNetwork);
  EXPECT_EQ(program.slotBytes, 0U);
}

}  // namespace
}  // namespace allfold::test
