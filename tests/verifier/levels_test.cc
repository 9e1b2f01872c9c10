// The levels of a host: how they are found, that their programs are right, and what they cost.
#include <gtest/gtest.h>

#include <set>

#include "context/cores.h"
#include "schedule/program_cache.h"
#include "verifier/verifier.h"

namespace allfold::test {
namespace {

using namespace detail;

constexpr const char* kTwoSockets = "pack:2 [numa] l3:12 l2:8 core:1 pu:2";

/// `cpusOf` gives the CPUs that a rank is bound to. Without it, all may run anywhere.
HostTree treeOn(const char* machine, int size,
                const std::function<std::vector<int>(int)>& cpusOf = {}) {
  const std::vector<Core> cores = readCores(machine);
  std::vector<CorePlace> places;
  for (int rank = 0; rank < size; ++rank) {
    CpuMask mask;
    const std::vector<Core> bound{{cpusOf ? cpusOf(rank) : std::vector<int>(), {}}};
    for (const Core& core : cpusOf ? bound : cores) {
      std::ranges::for_each(core.cpus, [&](int cpu) { mask.add(cpu); });
    }
    places.push_back(placeAmong(cores, mask, static_cast<size_t>(rank)));
  }
  return HostTree(places);
}

std::vector<int> widthsOf(const HostTree& tree) {
  std::vector<int> widths(static_cast<size_t>(tree.levels()));
  std::ranges::generate(widths, [&, level = 0]() mutable { return tree.width(level++); });
  return widths;
}

Topology oneHost(const HostTree& tree) {
  Topology topology(std::vector(static_cast<size_t>(tree.size()), 0));
  topology.setHostTree(tree);
  return topology;
}

TEST(HostTrees, FollowTheCachesAndNodes) {
  const auto toACore = [](int rank) { return std::vector{2 * rank, 2 * rank + 1}; };
  const auto roundTheSockets = [](int rank) { return std::vector{rank % 2 * 192 + rank / 2 * 2}; };
  EXPECT_EQ(widthsOf(treeOn(kTwoSockets, 192, toACore)), (std::vector{8, 32, 192}));
  EXPECT_EQ(widthsOf(treeOn(kTwoSockets, 192)), (std::vector{8, 32, 192}));
  EXPECT_EQ(widthsOf(treeOn(kTwoSockets, 192, roundTheSockets)), (std::vector{8, 64, 192}));
  EXPECT_EQ(widthsOf(treeOn(kTwoSockets, 21, toACore)), (std::vector{8, 21}));
  EXPECT_EQ(widthsOf(treeOn("pack:2 [numa] l3:1 core:56 pu:1", 112)), (std::vector{8, 112}));
  EXPECT_EQ(widthsOf(treeOn("pack:4 [numa] l2:16 core:1 pu:1", 64)), (std::vector{16, 64}));
  EXPECT_TRUE(treeOn(kTwoSockets, 8).isFlat());
  EXPECT_FALSE(readCores().empty());
}

TEST(Schedules, ThroughTheLevelsOfAHost) {
  std::vector<HostTree> trees{treeOn(kTwoSockets, 192), treeOn(kTwoSockets, 97)};
  for (int size = 3; size <= 24; ++size) {
    trees.push_back(treeOn("pack:3 [numa] l3:4 core:2 pu:1", size));
  }
  for (const HostTree& tree : trees) {
    const Topology topology = oneHost(tree);
    const auto check = [&](const Problem& problem, Access access) {
      EXPECT_NO_THROW(verify(lowerAll(keyOf(problem, access), topology), topology))
          << name(problem.collective) << " on " << tree.size() << " ranks, root " << problem.root;
    };
    for (const Access access :
         {Access::staged, Access::sharedInputs, Access::sharedOutputs, Access::shared}) {
      check({}, access);
      for (const int root : std::set{0, 1, tree.size() / 2, tree.size() - 1}) {
        if (access == Access::staged || root == 1) {
          check({.collective = Collective::reduce, .root = root}, access);
          check({.collective = Collective::broadcast, .root = root}, access);
        }
      }
    }
  }
}

// A line moves to each reader, and back to its writer for the next call.
TEST(Schedules, CountsOnTwoSocketsOfTwelveByEightCores) {
  const HostTree tree = treeOn(kTwoSockets, 192);
  int entriesRead = 0;
  int entriesPosted = 0;
  int mostAwaited = 0;
  for (int member = 0; member < tree.size(); ++member) {
    for (int level = 0; level < tree.levelsLedBy(member); ++level) {
      const int children = tree.childCount(member, level) - 1;
      entriesRead += children * (level == 0 ? 1 : 2);  // A leader's own, and the one for its group.
      mostAwaited = std::max(mostAwaited, children);
    }
    entriesRead += member > 0 ? 2 : 0;  // The parent's own, and the one that it passes down.
    entriesPosted += tree.levelsLedBy(member) > 0 ? 3 : 1;
  }
  const double lines = static_cast<double>(entriesRead + entriesPosted) / tree.size();
  EXPECT_LE(lines, 8);
  EXPECT_LE(mostAwaited, 16);

  const Topology topology = oneHost(tree);
  size_t shortest = SIZE_MAX;
  for (const int rank : {0, 101}) {
    ProgramCache cache(topology, rank);
    for (const Collective collective :
         {Collective::allreduce, Collective::reduce, Collective::broadcast, Collective::allgather,
          Collective::reduceScatter, Collective::gather, Collective::scatter,
          Collective::alltoall}) {
      for (const size_t elementSize : {2, 4}) {
        const auto program = cache.get({{collective}, Access::staged, elementSize, 4});
        EXPECT_TRUE(program->lockstep) << "so that it waits only in the handshake's tree";
        shortest = std::min(shortest, program->unitLimit * elementSize);
      }
    }
  }
  EXPECT_GE(shortest, 16 * kKiB);
  std::cout << lines << " cache lines for each rank, " << mostAwaited
            << " ranks awaited in a step at most, and pieces of " << shortest << " bytes or more\n";
}

}  // namespace
}  // namespace allfold::test
