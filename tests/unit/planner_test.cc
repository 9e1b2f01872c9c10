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

constexpr Link kFast = Link::typical(13'000, 600);
constexpr Link kSlow = Link::typical(50'000, 80'000);
constexpr Link kFar = Link::typical(1'000'000, 800);

Plan planFor(const Topology& topology, size_t bytes, Link link = kFast,
             Collective collective = Collective::allreduce) {
  return Planner(topology, {}).plan({{collective}, Access::staged, 4, 4}, bytes / 4, link);
}

TEST(Planner, FollowsLatencyThenBandwidth) {
  EXPECT_TRUE(planFor(hostsOf(8, 1), 64).inlines);
  EXPECT_FALSE(planFor(hostsOf(8, 1), kMiB).inlines);
  EXPECT_GT(planFor(hostsOf(256, 1), 16 * kKiB).shape.levels, 1);
  for (const int perHost : {1, 4}) {
    const ButterflyShape large = planFor(hostsOf(16, perHost), 64 * kMiB).shape;
    EXPECT_GE(large.splits, large.levels - 1);
    EXPECT_GT(large.splits, 0);
  }
}

TEST(Planner, SavesBytesOnASlowLinkAndRoundsOnAFarOne) {
  const Topology topology = hostsOf(8, 2);
  EXPECT_TRUE(planFor(topology, 4 * kKiB, kFast).inlines);
  EXPECT_FALSE(planFor(topology, 16 * kKiB, kSlow).inlines);
  EXPECT_GT(planFor(topology, 256 * kKiB, kFast).shape.splits, 0);
  EXPECT_EQ(planFor(topology, 256 * kKiB, kFar).shape.splits, 0);
}

TEST(Planner, SurvivesTheExtremes) {
  for (const Link link : {Link::typical(1, 1), Link::typical(Link::kMostLatency, 1),
                          Link::typical(Link::kMostLatency, Link::kMostByteTime)}) {
    EXPECT_TRUE(planFor(hostsOf(8, 4), 4, link).inlines);
  }
  const Plan huge =
      planFor(hostsOf(512, 8), size_t{1} << 45, Link::typical(1, Link::kMostByteTime));
  EXPECT_FALSE(huge.inlines);
  EXPECT_GT(huge.shape.splits, 0);
}

TEST(Planner, CutsShortSegmentsForASlowLinkAndLongOnesForAFarOne) {
  const auto segmentFor = [](Link link) {
    return planFor(hostsOf(3, 1), 256 * kMiB, link).segmentElements;
  };
  EXPECT_LT(segmentFor(kSlow), segmentFor(kFast));
  EXPECT_GT(segmentFor(kFar), segmentFor(kFast));
}

TEST(Planner, GivesTheHandshakeFewerRoundsOnALongerLink) {
  const Topology topology = hostsOf(1000, 1);
  const auto roundsOn = [&](Link link) { return HandshakePattern(topology, link).rounds().size(); };
  EXPECT_EQ(roundsOn({10'000, 10'000, 600}), 10);
  EXPECT_EQ(roundsOn({31'000, 3'000, 800}), 4);
  EXPECT_EQ(roundsOn(kFar), 2);
}

// The executor cannot pack its stripes.
TEST(Programs, ACompressedAllreduceAlwaysFitsASlot) {
  const Topology topology = hostsOf(4096, 8);
  ProgramCache cache(topology, 9);
  const Program& program = *cache.get({{.compressed = true}, Access::staged, 8, 8});
  EXPECT_FALSE(program.needsPlain);
  EXPECT_GE(program.unitLimit, Codec::kBlockCount);
  EXPECT_LE(program.unitCapacity * program.slotBytes * program.lanes, kStagingBytes);
}

TEST(Programs, ScratchAndSlotsStayWithinTheirLimits) {
  std::vector<Problem> problems;
  for (int value = 1; value <= static_cast<int>(Algorithm::hierarchical); ++value) {
    problems.push_back({.algorithm = static_cast<Algorithm>(value), .shape = {4}});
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
        const Program& program = *cache.get({problem, Access::staged, 2, 4});
        const size_t packed = 2 * bounceBlocks(problem.pattern(), size) * program.units;
        EXPECT_EQ(program.key.access, Access::staged);
        EXPECT_LE(program.unitCapacity * program.slotBytes * program.lanes, kStagingBytes);
        EXPECT_LE(program.unitCapacity * program.scratchBytes * program.lanes, kScratchLimit);
        EXPECT_LE(program.unitLimit * (program.scratchBytes + packed) * program.lanes,
                  kScratchLimit);
      }
    }
  }
}

TEST(Programs, AreMadeOnce) {
  const Topology topology = hostsOf(8, 4);
  ProgramCache cache(topology, 1);
  const Program* first = cache.get({}).get();
  for (int root = 0; root < 8; ++root) {
    cache.get({{.collective = Collective::broadcast, .root = root}});
  }
  EXPECT_EQ(cache.get({}).get(), first);
}

TEST(Programs, OfOneHostNeverNeedTheNetwork) {
  for (const int size : {70, 192, 512}) {
    const Topology topology = hostsOf(size, size);
    const auto program = ProgramCache(topology, 0).get({{}, Access::staged, 4096, 4096});
    EXPECT_FALSE(program->usesNetwork);
    EXPECT_LE(program->unitCapacity * program->slotBytes * program->lanes, kStagingBytes);
  }
}

}  // namespace
}  // namespace allfold::test
