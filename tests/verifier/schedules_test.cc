// Every schedule that the library can build passes the verifier.
#include <gtest/gtest.h>

#include <fstream>
#include <iomanip>
#include <random>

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

Topology apart(int size) {
  return placed(size, [](int rank) { return rank; });
}

Problem allreduce(Choice choice, size_t count, size_t elementSize = kCacheLineBytes) {
  return {Collective::allreduce,
          choice.algorithm,
          choice.base,
          choice.mode,
          0,
          count,
          count + 1,
          elementSize};
}

Cost check(const Problem& problem, const Topology& topology) {
  try {
    return verify(buildAll(problem, topology), problem, topology);
  } catch (const Flaw& flaw) {
    throw Flaw(concat("collective ", static_cast<int>(problem.collective), ", ",
                      algorithmText(problem.algorithm, problem.base), ", ", name(problem.mode),
                      ", ", topology.size(), " ranks on ", topology.hostCount(), " hosts, count ",
                      problem.count, ": ", flaw.what()));
  }
}

void checkHierarchies(int size, size_t count, std::initializer_list<int> widths) {
  std::mt19937 random(static_cast<unsigned>(size));
  for (const int width : widths) {
    int host = 0;
    const auto draw = [&] { return static_cast<int>(random() % static_cast<unsigned>(width)); };
    for (const Topology& topology : {placed(size, [&](int rank) { return rank / width; }),
                                     placed(size, [&](int rank) { return rank % width; }),
                                     placed(size, [&](int) { return host += draw() == 0 ? 1 : 0; }),
                                     placed(size, [&](int) { return draw(); })}) {
      for (const Mode mode : {Mode::exact, Mode::relaxed}) {
        EXPECT_NO_THROW(check(allreduce({Algorithm::hierarchical, 2, mode}, count), topology));
      }
    }
  }
}

void checkFlat(int size, size_t count, size_t elementSize = kCacheLineBytes) {
  const Topology topology = apart(size);
  for (const Choice choice : kFlatChoices) {
    EXPECT_NO_THROW(check(allreduce(choice, count, elementSize), topology));
  }
  Problem problem = allreduce({Algorithm::direct}, count, elementSize);
  for (const Collective collective : {Collective::reduce, Collective::broadcast}) {
    problem.collective = collective;
    for (const int root : {0, size / 2, size - 1}) {
      problem.root = root;
      EXPECT_NO_THROW(check(problem, topology));
    }
  }
  for (const Collective collective : {Collective::reduceScatter, Collective::allgather}) {
    problem = allreduce({Algorithm::direct}, std::min<size_t>(count, size > 64 ? 1 : 3));
    problem.collective = collective;
    EXPECT_NO_THROW(check(problem, topology));
  }
}

void checkLarge(int size) {
  checkFlat(size, static_cast<size_t>(size) + 3);
  checkHierarchies(size, static_cast<size_t>(size) + 3, {8});
}

TEST(Schedules, EverySizeTo64) {
  for (int size = 1; size <= 64; ++size) {
    const auto ranks = static_cast<size_t>(size);
    for (const size_t count : {size_t{1}, ranks / 2 + 1, 2 * ranks + 1}) {
      checkFlat(size, count);
      checkHierarchies(size, count, {1, 2, 3, 4, 8, 64});
    }
    checkFlat(size, 9 * ranks + 3, 16);  // Slices of whole cache lines, and a partial one.
  }
}

TEST(Schedules, SamplesTo1024) {
  for (const int size : {65, 100, 127, 256, 383, 1023, 1024}) {
    checkLarge(size);
  }
}

TEST(FullSchedules, SamplesTo4096) {
  for (const int size : {3000, 4096}) {
    checkLarge(size);
  }
}

TEST(Schedules, TheManualHasTheVerifiersCosts) {
  std::ostringstream table;
  table << std::setprecision(2) << std::fixed;
  for (const Choice choice : {kFlatChoices[0], kFlatChoices[1], kFlatChoices[2], kFlatChoices[3],
                              kFlatChoices.back(), Choice{Algorithm::hierarchical}}) {
    table << "| `" << algorithmText(choice.algorithm, choice.base) << "` |";
    for (const int size : {8, 24, 64, 256}) {
      const size_t count = 768;
      const bool flat = choice.algorithm != Algorithm::hierarchical;
      const Cost cost = check(allreduce(choice, count),
                              placed(size, [&](int rank) { return flat ? rank : rank / 4; }));
      const auto share = [&](size_t values) { return static_cast<double>(values) / count; };
      table << ' ' << cost.rounds << " / " << cost.messages << " / "
            << share(cost.elements + cost.partials) << " / "
            << share(cost.elements + 2 * cost.partials) << " |";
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
