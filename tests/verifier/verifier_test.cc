// The verifier rejects broken schedules, each for the right reason.
#include "verifier/verifier.h"

#include <gmock/gmock.h>

#include <functional>
#include <numeric>

namespace allfold::test {
namespace {

using namespace detail;
using testing::HasSubstr;

constexpr Region kIn{Space::input, 0, 4};
constexpr Region kOut{Space::output, 0, 4};

std::string verdict(int size, Mode mode, const std::function<void(Schedule&, int)>& build) {
  std::vector<int> labels(static_cast<size_t>(size));
  std::iota(labels.begin(), labels.end(), 0);
  std::vector<Schedule> schedules(labels.size());
  for (const int rank : labels) {
    schedules[static_cast<size_t>(rank)].beginRound();
    build(schedules[static_cast<size_t>(rank)], rank);
  }
  try {
    verify(schedules, {.mode = mode, .count = 4, .blockStride = 5}, Topology(labels));
    return "sound";
  } catch (const Flaw& flaw) {
    return flaw.what();
  }
}

std::string verdictOnPair(const std::function<void(Schedule&, int)>& build) {
  return verdict(2, Mode::exact, build);
}

/// Every rank's input, by rank.
std::vector<Region> exchange(Schedule& schedule, int rank, int size) {
  std::vector<Region> inputs(static_cast<size_t>(size), kIn);
  for (int peer = 0; peer < size; ++peer) {
    if (peer != rank) {
      schedule.send(peer, kIn);
      inputs[static_cast<size_t>(peer)] =
          schedule.receive(peer, schedule.allocate(Space::elements, 4));
    }
  }
  return inputs;
}

Region fold(Schedule& schedule, std::initializer_list<Region> sources, Region out) {
  for (const Region source : sources) {
    schedule.source(source);
  }
  return schedule.fold(out);
}

TEST(Verifier, AcceptsASoundSchedule) {
  EXPECT_EQ("sound", verdictOnPair([](Schedule& s, int rank) {
              const auto in = exchange(s, rank, 2);
              fold(s, {in[0], in[1]}, kOut);
            }));
}

TEST(Verifier, RejectsAnAccessOutOfBounds) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn, {Space::output, 1, 4}); }),
              HasSubstr("out of bounds"));
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn, {Space::partials, 0, 4}); }),
              HasSubstr("out of bounds"));
}

TEST(Verifier, RejectsSendingBeforeReceiving) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                s.send(1 - rank, kIn);
                s.beginRound();
                s.receive(1 - rank, kOut);
              }),
              HasSubstr("deadlock"));
}

TEST(Verifier, RejectsAReceiveOfAnotherSizeOrForm) {
  for (const Space space : {Space::elements, Space::partials}) {
    EXPECT_THAT(verdictOnPair([&](Schedule& s, int rank) {
                  s.send(1 - rank, kIn);
                  s.receive(1 - rank, s.allocate(space, space == Space::elements ? 3 : 4));
                }),
                HasSubstr("does not match"));
  }
}

TEST(Verifier, RejectsOverwritingWhatIsInFlightOnlyInPlace) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                s.send(1 - rank, kIn);
                s.receive(1 - rank, kOut);
                fold(s, {rank == 0 ? kIn : kOut, rank == 0 ? kOut : kIn}, kOut);
              }),
              HasSubstr("in flight"));
}

TEST(Verifier, RejectsWritingTheInputAndReadingScratch) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn, kIn); }),
              HasSubstr("writes the input"));
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(s.allocate(Space::elements, 4), kOut); }),
              HasSubstr("never written"));
}

TEST(Verifier, RejectsAnInputCountedTwiceOrNever) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                const auto in = exchange(s, rank, 2);
                fold(s, {in[0], in[1], in[1]}, kOut);
              }),
              HasSubstr("exactly once"));
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn, kOut); }),
              HasSubstr("exactly once"));
}

TEST(Verifier, RejectsShiftedPositions) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                const auto in = exchange(s, rank, 2);
                fold(s, {in[0][{0, 2}], in[1][{2, 2}]}, kOut[{0, 2}]);
              }),
              HasSubstr("mixes positions"));
}

TEST(Verifier, RejectsAnotherOrderOrASecondRoundingOnlyInExactMode) {
  const auto reordered = [](Schedule& s, int rank) {
    const auto in = exchange(s, rank, 3);
    fold(s, {in[0], in[2], in[1]}, kOut);
  };
  const auto roundedTwice = [](Schedule& s, int rank) {
    const auto in = exchange(s, rank, 3);
    fold(s, {fold(s, {in[0], in[1]}, s.allocate(Space::elements, 4)), in[2]}, kOut);
  };
  EXPECT_THAT(verdict(3, Mode::exact, reordered), HasSubstr("one order"));
  EXPECT_THAT(verdict(3, Mode::exact, roundedTwice), HasSubstr("rounded once"));
  EXPECT_EQ("sound", verdict(3, Mode::relaxed, reordered));
  EXPECT_EQ("sound", verdict(3, Mode::relaxed, roundedTwice));
}

TEST(Verifier, RejectsRanksThatEndWithOtherBits) {
  EXPECT_THAT(verdict(2, Mode::relaxed,
                      [](Schedule& s, int rank) {
                        const auto in = exchange(s, rank, 2);
                        fold(s, {kIn, in[rank == 0 ? 1 : 0]}, kOut);
                      }),
              HasSubstr("other bits"));
}

TEST(Verifier, ShowsWhyARingNeedsRelaxedMode) {
  const Topology topology(std::array{0, 1, 2, 3});
  const Problem problem{.algorithm = Algorithm::ring, .count = 8, .blockStride = 8};
  EXPECT_THAT([&] { verify(buildAll(problem, topology), problem, topology); },
              testing::ThrowsMessage<Flaw>(HasSubstr("one order")));
}

}  // namespace
}  // namespace allfold::test
