#include "schedule/planner.h"

#include <gtest/gtest.h>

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
  return Planner(topology, {}, false)
      .plan(Collective::allreduce, bytes / 4, Reducer::of({DataType::float32, Op::sum}, 2),
            Mode::exact);
}

TEST(Planner, FollowsLatencyThenBandwidth) {
  EXPECT_TRUE(planFor(hostsOf(8, 1), 64).rides);
  EXPECT_FALSE(planFor(hostsOf(8, 1), kMiB).rides);
  EXPECT_NE(planFor(hostsOf(256, 1), 16 * kKiB).algorithm, Algorithm::direct);
  EXPECT_NE(planFor(hostsOf(16, 1), 64 * kMiB).algorithm, Algorithm::recursiveDoubling);
  EXPECT_EQ(planFor(hostsOf(16, 4), 64 * kMiB).algorithm, Algorithm::hierarchical);
}

TEST(Planner, ScratchStaysWithinItsLimitOnEveryRank) {
  const Reducer reducer = Reducer::of({DataType::float16, Op::sum}, 2);
  for (int value = 0; value <= static_cast<int>(Algorithm::hierarchical); ++value) {
    for (const int size : {2, 3, 7, 24, 130}) {
      for (const int perHost : {1, 3, 8}) {
        const Topology topology = hostsOf(size, perHost);
        Settings settings;
        settings.algorithm = static_cast<Algorithm>(value);
        const Plan plan = Planner(topology, settings, false)
                              .plan(Collective::allreduce, size_t{1} << 34, reducer,
                                    reorders(settings.algorithm, 4) ? Mode::relaxed : Mode::exact);
        Schedule schedule;
        for (int rank = 0; rank < size; ++rank) {
          buildSchedule(schedule,
                        {.algorithm = plan.algorithm,
                         .base = plan.base,
                         .mode = plan.mode,
                         .count = plan.segment,
                         .elementSize = 2},
                        topology, rank);
          const size_t bytes =
              (plan.segment + schedule.scratch(Form::element)) * reducer.elementSize +
              schedule.scratch(Form::partial) * reducer.partialSize;
          ASSERT_LE(bytes * plan.lanes, kScratchLimit + 64 * kKiB)
              << name(plan.algorithm) << ' ' << size;
        }
      }
    }
  }
}

}  // namespace
}  // namespace allfold::test
