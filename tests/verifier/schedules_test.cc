// Every program that the library can build passes the verifier.
#include <gtest/gtest.h>

#include <fstream>
#include <iomanip>
#include <numeric>
#include <random>
#include <set>

#include "base/settings.h"
#include "base/text.h"
#include "verifier/verifier.h"

namespace allfold::test {
namespace {

using namespace detail;

struct Choice {
  Algorithm algorithm;
  int base = 2;
  Mode mode = Mode::exact;
};

constexpr std::array kFlatChoices{
    Choice{Algorithm::direct},
    Choice{Algorithm::recursiveDoubling},
    Choice{Algorithm::halvingDoubling},
    Choice{Algorithm::bcube, 4},
    Choice{Algorithm::bcube, 8},
    Choice{Algorithm::bcube, 64},
    Choice{Algorithm::bcube, 3, Mode::relaxed},
    Choice{Algorithm::bcube, 6, Mode::relaxed},
    Choice{Algorithm::ring, 2, Mode::relaxed},
};

template <typename HostOf>
Topology placed(int size, HostOf hostOf) {
  std::vector<int> labels(static_cast<size_t>(size));
  for (int rank = 0; rank < size; ++rank) {
    labels[static_cast<size_t>(rank)] = hostOf(rank);
  }
  return Topology(labels);
}

Problem allreduce(Choice choice) {
  return {Collective::allreduce, choice.algorithm, {.radix = choice.base, .rails = 4}, choice.mode};
}

Cost check(const Problem& problem, const Topology& topology, Access access = Access::staged) {
  try {
    ProgramKey key = keyOf(problem, access);
    if (topology.hostCount() > 1 && topology.size() <= 24 && !problem.compressed) {
      key.lossless = true;
      verify(lowerAll(key, topology), topology);
      key.lossless = false;
    }
    return verify(lowerAll(key, topology), topology);
  } catch (const Flaw& flaw) {
    throw Flaw(concat(
        name(problem.collective), ", ", algorithmText(problem.algorithm, problem.shape.radix),
        ", radix ", problem.shape.radix, ", ", problem.shape.levels, " levels, ",
        problem.shape.splits, " split, ", problem.shape.handlers, " handlers, ",
        problem.shape.rails, " rails, ", problem.compressed ? "compressed, " : "",
        name(problem.mode), ", root ", problem.root, ", access ", static_cast<int>(access), ", ",
        topology.size(), " ranks on ", topology.hostCount(), " hosts: ", flaw.what()));
  }
}

void checkCollectives(const Topology& topology, Access access = Access::staged) {
  const int size = topology.size();
  for (const Collective collective :
       {Collective::allreduce, Collective::reduceScatter, Collective::reduce, Collective::allgather,
        Collective::broadcast, Collective::gather, Collective::scatter, Collective::alltoall}) {
    const Pattern& pattern = patternOf(collective);
    const bool rooted = pattern.givers == Ranks::root || pattern.getters == Ranks::root;
    for (const int root : rooted ? std::set{0, size / 2, size - 1} : std::set{0}) {
      EXPECT_NO_THROW(check({.collective = collective, .root = root}, topology, access));
      if (pattern.folds) {
        EXPECT_NO_THROW(check({.collective = collective, .mode = Mode::relaxed, .root = root},
                              topology, access));
      }
      if (pattern.folds && !rooted && topology.hostCount() > 1) {
        EXPECT_NO_THROW(check({.collective = collective, .compressed = true}, topology, access));
      }
    }
  }
}

/// Random shapes, for each collective that has one.
void checkButterflies(const Topology& topology, int draws) {
  std::mt19937 random(static_cast<unsigned>(topology.size() * 1000 + topology.hostCount()));
  const auto draw = [&](int least, int most) {
    return least + static_cast<int>(random() % static_cast<unsigned>(most + 1 - least));
  };
  for (int turn = 0; turn < draws && topology.hostCount() > 1; ++turn) {
    for (const Collective collective :
         {Collective::allreduce, Collective::reduceScatter, Collective::allgather,
          Collective::reduce, Collective::broadcast}) {
      const Pattern& pattern = patternOf(collective);
      const int levels = draw(1, 6);
      const ButterflyShape shape{draw(2, draw(2, 10)), levels, draw(0, levels),
                                 draw(0, 3) == 0 ? 1 : 16, 1 << draw(0, draw(0, 4))};
      const Mode mode = pattern.folds && draw(0, 2) == 0 ? Mode::relaxed : Mode::exact;
      const int root = pattern.hasRoot() ? draw(0, topology.size() - 1) : 0;
      const Access access = draw(0, 9) == 0   ? Access::network
                            : draw(0, 1) == 0 ? Access::sharedInputs
                                              : Access::staged;
      EXPECT_NO_THROW(
          check({collective, Algorithm::hierarchical, shape, mode, root}, topology, access));
      if (pattern.folds && !pattern.hasRoot() && turn == 0) {
        EXPECT_NO_THROW(
            check({.collective = collective, .shape = {.rails = shape.rails}, .compressed = true},
                  topology, access));
      }
    }
  }
}

void checkFlat(const Topology& topology) {
  for (const Choice choice : kFlatChoices) {
    if (choice.algorithm != Algorithm::ring || topology.size() <= 400) {  // It has 2 n^2 stages.
      EXPECT_NO_THROW(check(allreduce(choice), topology));
    }
  }
}

void checkPlacements(int size, std::initializer_list<int> widths) {
  std::mt19937 random(static_cast<unsigned>(size));
  for (const int width : widths) {
    int host = 0;
    const auto draw = [&] { return static_cast<int>(random() % static_cast<unsigned>(width)); };
    for (const Topology& topology : {placed(size, [&](int rank) { return rank / width; }),
                                     placed(size, [&](int rank) { return rank % width; }),
                                     placed(size, [&](int) { return host += draw() == 0 ? 1 : 0; }),
                                     placed(size, [&](int) { return draw(); })}) {
      checkCollectives(topology, draw() == 0 && topology.hostCount() > 1 ? Access::sharedInputs
                                                                         : Access::staged);
      checkButterflies(topology, 3);
      checkFlat(topology);
    }
  }
}

void checkOneHost(int size) {
  const Topology topology = placed(size, [](int) { return 0; });
  for (const Access access : {Access::staged, Access::sharedInputs, Access::sharedOutputs,
                              Access::shared, Access::singleCopy, Access::network}) {
    checkCollectives(topology, access);
  }
  for (const Collective collective : {Collective::reduce, Collective::broadcast}) {
    EXPECT_NO_THROW(check({.collective = collective, .root = size / 2, .sharesWork = true},
                          topology, Access::shared));
  }
  checkFlat(topology);
}

TEST(Schedules, EverySizeTo64WithARankOnEachHost) {
  for (int size = 1; size <= 64; ++size) {
    checkCollectives(Topology::apart(size));
    checkButterflies(Topology::apart(size), 6);
    checkFlat(Topology::apart(size));
  }
}

TEST(Schedules, EverySizeTo17InAnyPlacement) {
  for (int size = 1; size <= 17; ++size) {
    checkOneHost(size);
    checkPlacements(size, {2, 3, 4, 8});
  }
}

// A group of such a host passes on several subtrees of one piece, and some are single inputs.
TEST(Schedules, SharedInputsOnLargeHostsWithScatteredRanks) {
  for (const int size : {38, 47}) {
    std::mt19937 random(static_cast<unsigned>(size));
    const Topology topology = placed(size, [&](int) { return static_cast<int>(random() % 2); });
    for (const Collective collective : {Collective::allreduce, Collective::reduce}) {
      EXPECT_NO_THROW(check({.collective = collective}, topology, Access::sharedInputs));
    }
  }
}

TEST(Schedules, ARankThatPassesUnitsOnDoesNotPackThemAgain) {
  const Topology topology = Topology::apart(16);
  const auto unitsOf = [&](Collective collective, Step::Packing::Kind kind) {
    ProgramKey key = keyOf({collective, Algorithm::hierarchical, {2, 4, 4}});
    key.lossless = true;
    std::vector<uint32_t> units;
    for (const Program& program : lowerAll(key, topology)) {
      units.push_back(0);
      for (const Stage& stage : program.stages) {
        for (const Step& step : stage.steps) {
          units.back() += step.packing.kind == kind ? step.piece.units : 0;
        }
      }
    }
    return units;
  };
  using enum Step::Packing::Kind;
  EXPECT_EQ(unitsOf(Collective::allgather, pack), std::vector<uint32_t>(16, 1));
  EXPECT_EQ(std::ranges::count(unitsOf(Collective::broadcast, pack), 0U), 15);
  // A result of a reduce goes through several ranks, and only the root unpacks it.
  const auto inAll = [&](Step::Packing::Kind kind) {
    const std::vector<uint32_t> units = unitsOf(Collective::reduce, kind);
    return std::reduce(units.begin(), units.end());
  };
  EXPECT_EQ(inAll(unpack), inAll(pack));
  EXPECT_GT(inAll(passOn), 0U);
}

TEST(Schedules, LargerSamples) {
  checkOneHost(33);
  checkPlacements(40, {8});
  checkPlacements(53, {2, 17, 24});
  for (const int size : {65, 100, 256, 383}) {
    checkButterflies(Topology::apart(size), 2);
    checkFlat(Topology::apart(size));
  }
}

TEST(FullSchedules, LargeHostsWithScatteredRanks) {
  for (int size = 34; size <= 80; ++size) {
    std::mt19937 random(static_cast<unsigned>(size));
    const auto hosts = static_cast<unsigned>(2 + size % 3);
    const Topology topology = placed(size, [&](int) { return static_cast<int>(random() % hosts); });
    checkCollectives(topology, Access::sharedInputs);
    checkButterflies(topology, 3);
  }
}

TEST(FullSchedules, SamplesTo1024) {
  for (int size = 18; size <= 64; size += 1 + size / 16) {
    checkOneHost(size);
    checkPlacements(size, {3, 8});
  }
  checkCollectives(placed(192, [](int) { return 0; }));
  for (const int size : {1000, 1024}) {
    checkFlat(Topology::apart(size));
    checkButterflies(Topology::apart(size), 4);
    checkCollectives(placed(size, [](int rank) { return rank / 8; }));
    for (const int perHost : {6, 8, 64}) {
      checkButterflies(placed(size, [&](int rank) { return rank / perHost; }), 2);
    }
  }
}

TEST(Schedules, NoLinkCarriesAByteTwice) {
  for (const int hosts : {2, 3, 4}) {
    const Topology topology = placed(4 * hosts, [](int rank) { return rank / 4; });
    const auto link = [&](Collective collective) {
      return check({.collective = collective, .root = 5}, topology).busiestLink;
    };
    const double others = 4.0 * (hosts - 1);
    EXPECT_NEAR(link(Collective::allreduce), 2.0 * (hosts - 1) / hosts, 1e-9);
    EXPECT_NEAR(check({.compressed = true}, topology).busiestLink, link(Collective::allreduce),
                1e-9);
    EXPECT_NEAR(link(Collective::reduce), 1, 1e-9);
    EXPECT_NEAR(link(Collective::broadcast), 1, 1e-9);
    for (const Collective collective : {Collective::reduceScatter, Collective::allgather,
                                        Collective::gather, Collective::scatter}) {
      EXPECT_NEAR(link(collective), others, 1e-9) << name(collective);
    }
    EXPECT_NEAR(link(Collective::alltoall), 4 * others, 1e-9);
  }
}

TEST(Schedules, TheManualHasTheVerifiersCosts) {
  std::ostringstream table;
  table << std::setprecision(2) << std::fixed;
  for (const Choice choice : {kFlatChoices[0], kFlatChoices[1], kFlatChoices[2], kFlatChoices[3],
                              kFlatChoices.back(), Choice{Algorithm::hierarchical}}) {
    table << "| `" << algorithmText(choice.algorithm, choice.base) << "` |";
    for (const int size : {8, 24, 64, 256}) {
      const bool flat = choice.algorithm != Algorithm::hierarchical;
      const Cost cost =
          check(allreduce(choice), placed(size, [&](int rank) { return flat ? rank : rank / 4; }));
      table << ' ' << cost.rounds << " / " << cost.messages << " / "
            << cost.elements + cost.partials << " / " << cost.elements + 2 * cost.partials << " |";
    }
    table << '\n';
  }
  std::ostringstream manual;
  manual << std::ifstream(ALLFOLD_SOURCE_DIR "/docs/algorithms.md").rdbuf();
  EXPECT_NE(manual.str().find(table.str()), std::string::npos) << "It should have:\n"
                                                               << table.str();
}

}  // namespace
}  // namespace allfold::test
