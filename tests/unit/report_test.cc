#include "report/report.h"

#include <gmock/gmock.h>

#include <random>

namespace allfold::test {
namespace {

using detail::CallCounts;
using detail::CallTimes;
using namespace std::chrono_literals;

struct Lateness {
  double found;
  double truth;
  uint64_t rankLateMost;
};

/// `arrival` says how late a rank comes to a call. All leave together, a random time after the
/// last.
template <typename Arrival>
Lateness latenessOf(size_t calls, Arrival arrival) {
  std::mt19937_64 random(7);  // NOLINT(bugprone-random-generator-seed)
  std::array<CallTimes, 3> ranks;
  uint64_t truth = 0;
  for (size_t call = 0; call < calls; ++call) {
    const std::array<uint64_t, 3> arrivals{arrival(0, call, random), arrival(1, call, random),
                                           arrival(2, call, random)};
    const uint64_t cost = 100 + random() % 400;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const uint64_t waiting = std::ranges::max(arrivals) - arrivals[rank];
      ranks[rank].add(waiting + cost);
      truth += waiting;
    }
  }
  for (const int rank : {1, 2}) {
    ranks[rank].setRank(rank);
    ranks[0].merge(ranks[rank]);
  }
  EXPECT_LE(ranks[0].batches().size(), CallTimes::kMostBatches);
  std::map<uint64_t, uint64_t> caused;
  const double found = ranks[0].waiting(caused);
  return {found, static_cast<double>(truth),
          std::ranges::max_element(caused, {}, [](auto entry) { return entry.second; })->first};
}

uint64_t takingTurns(int rank, size_t /*call*/, std::mt19937_64& random) {
  return random() % (rank == 2 ? 1200 : 1000);
}

TEST(Report, TheWaitingTimeOfFewCallsIsExact) {
  const Lateness lateness = latenessOf(CallTimes::kMostBatches, takingTurns);
  EXPECT_EQ(lateness.found, lateness.truth);
  EXPECT_EQ(lateness.rankLateMost, 2U);
}

TEST(Report, ThatOfManyIsCloseEvenIfRanksTakeTurnsAtBeingLate) {
  const Lateness lateness = latenessOf(300'001, takingTurns);
  EXPECT_NEAR(lateness.found / lateness.truth, 1, 0.05);
  EXPECT_EQ(lateness.rankLateMost, 2U);
}

TEST(Report, OneLongStallAmongManyCallsIsFound) {
  const Lateness lateness = latenessOf(300'001, [](int rank, size_t call, auto& /*random*/) {
    return uint64_t{rank == 1 && call == 123'457 ? 1'000'000'000U : 0};
  });
  EXPECT_EQ(lateness.found, lateness.truth);
  EXPECT_EQ(lateness.rankLateMost, 1U);
}

TEST(Report, CountsReachRank0ThroughSeveralLevelsAndWithoutAnAbsentRank) {
  constexpr int kRanks = 5000;
  std::map<int, std::string> sent;
  CallCounts counts;
  for (int rank = kRanks - 1; rank >= 0; --rank) {
    detail::Report report;
    report.addCall({"sum", detail::CallKind::kTaken, 1}, 10, rank == 4321 ? 1ms : 4ms);
    report.addCall({"uneven", "passed on", 1}, 0, 1ms);
    if (rank == 77) {
      report.addCall({"uneven", "passed on", 1}, 0, 1ms);
    }
    counts = report.take();
    if (rank != 4999) {
      counts.collect(rank, kRanks,
                     {[&](const std::string& message, int /*receiver*/) { sent[rank] = message; },
                      [&](int sender) { return sent[sender]; }});
    }
  }
  const std::string table = counts.table(kRanks);
  EXPECT_THAT(table, testing::HasSubstr("summed over 4999 of 5000 ranks"));
  EXPECT_THAT(table, testing::ContainsRegex(
                         "sum +4999 +49990 +19[.]993000 +[0-9.]+ +75[.]0 +rank 4321  taken"));
  EXPECT_THAT(table, testing::ContainsRegex("uneven +5000 +0 +5[.]000000 +[0-9.]+ +- +-  passed"));
}

}  // namespace
}  // namespace allfold::test
