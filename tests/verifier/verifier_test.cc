// The verifier rejects broken schedules, each for the right reason.
#include "verifier/verifier.h"

#include <gmock/gmock.h>

#include <functional>

namespace allfold::test {
namespace {

using namespace detail;
using testing::HasSubstr;

constexpr Piece kWhole{false, 0, 4};
constexpr Region kIn{Space::input, kWhole};
constexpr Region kOut{Space::output, kWhole};

std::string verdictOn(const std::vector<Program>& programs, const Topology& topology) {
  try {
    verify(programs, topology);
    return "sound";
  } catch (const Flaw& flaw) {
    return flaw.what();
  }
}

std::string verdict(int size, Mode mode, const std::function<void(Schedule&, int)>& build) {
  const Topology topology = Topology::apart(size);
  std::vector<Program> programs;
  for (int rank = 0; rank < size; ++rank) {
    programs.push_back(lower(keyOf({.mode = mode}), topology, rank, [&](int member) {
      Schedule schedule{4, {{}}, {}};
      build(schedule, member);
      return schedule;
    }));
  }
  return verdictOn(programs, topology);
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
          schedule.receive(peer, schedule.allocate(Form::element, kWhole));
    }
  }
  return inputs;
}

TEST(Verifier, AcceptsASoundSchedule) {
  EXPECT_EQ("sound", verdictOnPair([](Schedule& s, int rank) {
              const auto in = exchange(s, rank, 2);
              s.fold({in[0], in[1]}, kOut);
            }));
}

TEST(Verifier, RejectsAnAccessOutOfBounds) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn[{1, 4}], kOut[{1, 4}]); }),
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
  for (const Form form : {Form::element, Form::partial}) {
    EXPECT_THAT(verdictOnPair([&](Schedule& s, int rank) {
                  s.send(1 - rank, kIn);
                  s.receive(1 - rank,
                            s.allocate(form, {false, 0, form == Form::element ? 3U : 4U}));
                }),
                HasSubstr("does not match"));
  }
}

TEST(Verifier, RejectsOverwritingWhatIsInFlightOnlyInPlace) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                s.send(1 - rank, kIn);
                s.receive(1 - rank, kOut);
                s.fold({rank == 0 ? kIn : kOut, rank == 0 ? kOut : kIn}, kOut);
              }),
              HasSubstr("in flight"));
}

TEST(Verifier, RejectsWritingTheInputAndReadingTheOutput) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn, kIn); }),
              HasSubstr("writes the input"));
  EXPECT_THAT(
      verdictOnPair([](Schedule& s, int) { s.copy(kOut, s.allocate(Form::element, kWhole)); }),
      HasSubstr("never written"));
}

TEST(Verifier, RejectsAnInputCountedTwiceOrNever) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                const auto in = exchange(s, rank, 2);
                s.fold({in[0], in[1], in[1]}, kOut);
              }),
              HasSubstr("exactly once"));
  EXPECT_THAT(verdictOnPair([](Schedule& s, int) { s.copy(kIn, kOut); }),
              HasSubstr("exactly once"));
}

TEST(Verifier, RejectsShiftedPositions) {
  EXPECT_THAT(verdictOnPair([](Schedule& s, int rank) {
                const auto in = exchange(s, rank, 2);
                s.fold({in[0][{0, 2}], in[1][{2, 2}]}, kOut[{0, 2}]);
              }),
              HasSubstr("mixes positions"));
}

TEST(Verifier, RejectsAnotherOrderOrASecondRoundingOnlyInExactMode) {
  const auto reordered = [](Schedule& s, int rank) {
    const auto in = exchange(s, rank, 3);
    s.fold({in[0], in[2], in[1]}, kOut);
  };
  const auto roundedTwice = [](Schedule& s, int rank) {
    const auto in = exchange(s, rank, 3);
    s.fold({s.fold({in[0], in[1]}, s.allocate(Form::element, kWhole)), in[2]}, kOut);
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
                        s.fold({kIn, in[rank == 0 ? 1 : 0]}, kOut);
                      }),
              HasSubstr("other bits"));
}

TEST(Verifier, ShowsWhyARingNeedsRelaxedMode) {
  const Topology topology = Topology::apart(4);
  EXPECT_THAT(verdictOn(lowerAll(keyOf({.algorithm = Algorithm::ring}), topology), topology),
              HasSubstr("one order"));
}

TEST(Verifier, NeedsEveryWaitWithinAHost) {
  const Topology topology(std::array{0, 0});
  for (const auto& [collective, access] : {std::pair{Collective::allreduce, Access::staged},
                                           {Collective::allreduce, Access::shared},
                                           {Collective::alltoall, Access::singleCopy}}) {
    const std::vector<Program> sound = lowerAll(keyOf({collective}, access), topology);
    EXPECT_EQ(verdictOn(sound, topology), "sound");
    // Without staging, the first wait is the handshake's.
    for (size_t stage = access == Access::staged ? 1 : 2; stage < sound[0].stages.size(); ++stage) {
      std::vector<Program> hasty = sound;
      hasty[1].stages[stage].awaited.clear();
      EXPECT_THAT(verdictOn(hasty, topology),
                  HasSubstr(access == Access::staged ? "races" : "returns while"));
    }
  }
}

}  // namespace
}  // namespace allfold::test
