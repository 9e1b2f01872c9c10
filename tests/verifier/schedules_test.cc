// Every program that the library can build passes the verifier.
#include <gtest/gtest.h>

#include <fstream>
#include <iomanip>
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
  return {Collective::allreduce, choice.algorithm, choice.base, choice.mode};
}

Cost check(const Problem& problem, const Topology& topology, Access access = Access::staged) {
  try {
    return verify(lowerAll(keyOf(problem, access), topology), topology);
  } catch (const Flaw& flaw) {
    throw Flaw(
        concat(name(problem.collective), ", ", algorithmText(problem.algorithm, problem.base), ", ",
               name(problem.mode), ", root ", problem.root, ", access ", static_cast<int>(access),
               ", ", topology.size(), " ranks on ", topology.hostCount(), " hosts: ", flaw.what()));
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
      checkCollectives(topology);
      checkFlat(topology);
    }
  }
}

void checkOneHost(int size) {
  const Topology topology = placed(size, [](int) { return 0; });
  for (const Access access : {Access::staged, Access::singleCopy, Access::network}) {
    checkCollectives(topology, access);
  }
  EXPECT_NO_THROW(check({}, topology, Access::mapped));
  checkFlat(topology);
}

TEST(Schedules, EverySizeTo64WithARankOnEachHost) {
  for (int size = 1; size <= 64; ++size) {
    checkCollectives(Topology::apart(size));
    checkFlat(Topology::apart(size));
  }
}

TEST(Schedules, EverySizeTo17InAnyPlacement) {
  for (int size = 1; size <= 17; ++size) {
    checkOneHost(size);
    checkPlacements(size, {2, 3, 4, 8});
  }
}

TEST(Schedules, LargerSamples) {
  checkOneHost(33);
  checkPlacements(40, {8});
  for (const int size : {100, 256, 383}) {
    checkFlat(Topology::apart(size));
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
    checkCollectives(placed(size, [](int rank) { return rank / 8; }));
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
