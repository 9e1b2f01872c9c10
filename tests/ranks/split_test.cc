#include <numeric>

#include "ranks/world.h"

namespace allfold::test {
namespace {

/// The ranks of `comm`, by their numbers in the world.
std::vector<int> membersOf(Communicator& comm) {
  std::vector<int> members(static_cast<size_t>(comm.size()));
  const int own = worldRank();
  comm.allgather(&own, members.data(), 1);
  return members;
}

TEST(Split, OrdersByKeyThenRankAndOutlivesItsParent) {
  for (const auto& [name, options] : placements()) {
    SCOPED_TRACE(name);
    const int color = worldRank() % 2 == 0 ? -5 : INT32_MAX;
    std::vector<int> expected;
    for (int rank = worldRank() % 2; rank < worldSize(); rank += 2) {
      expected.push_back(rank);
    }
    Communicator same = connect(options).split(color, 0);
    EXPECT_EQ(membersOf(same), expected);

    Communicator reversed = same.split(0, -same.rank());
    std::ranges::reverse(expected);
    EXPECT_EQ(membersOf(reversed), expected);
    std::vector<int> values(200'000, worldRank());
    reversed.allreduceAsync(values.data(), values.data(), values.size(), Op::sum).wait();
    EXPECT_EQ(values.back(), std::reduce(expected.begin(), expected.end()));
  }
}

TEST(Split, KeepsTheSettingsAndFindsItsOwnHosts) {
  Communicator comm = connect({.mode = Mode::relaxed, .sharedMemory = false});
  const Communicator all = comm.split(0, 0);
  EXPECT_EQ(all.describe(), comm.describe());
  EXPECT_EQ(connect().split(0, 0).describe(), connect().describe());
  EXPECT_TRUE(comm.split(comm.rank(), 0).describe().starts_with("1 rank on 1 host"));
}

TEST(Split, FailsApartFromItsParent) {
  for (const bool sharedMemory : {true, false}) {
    Communicator parent = connect({.sharedMemory = sharedMemory});
    Communicator first = parent.split(0, 0);
    Communicator second = parent.split(0, 0);
    parent.barrier();
    first.abort();
    EXPECT_THROW(first.barrier(), Error);
    EXPECT_TRUE(works(parent));
    second.barrier();
    parent.abort();
    EXPECT_TRUE(works(second));
    EXPECT_TRUE(fails(ErrorCode::aborted, {}, [&] { parent.split(0, 0); }));
  }
}

TEST(Split, IsACollectiveLikeAnyOther) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"split", "barrier"}, [&] {
    comm.rank() == 1 ? comm.barrier() : static_cast<void>(comm.split(0, 0));
  }));
  EXPECT_TRUE(works(comm));
}

}  // namespace
}  // namespace allfold::test
