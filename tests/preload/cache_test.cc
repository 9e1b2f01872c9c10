// A freed communicator's set-up serves the next with the same ranks. It lasts for the process, so
// these tests have a run of their own, and go in order.
#include <list>
#include <thread>

#include "preload/harness.h"

namespace allfold::test {
namespace {

class ApartCache : public testing::Test {
 protected:
  void SetUp() override { caching = true; }
};

TEST_F(ApartCache, ALoopOfShortLivesIsSetUpOnce) {
  for (int life = 0; life < 300; ++life) {
    const Duplicate comm;
    for (int call = 0; call < 10; ++call) {
      EXPECT_TRUE(takes(comm, 2000));
    }
  }
  EXPECT_EQ(setUps, 1);
}

TEST_F(ApartCache, AnotherOrderOfRanksReusesOnlyItsOwn) {
  const int before = setUps;
  for (int life = 0; life < 8; ++life) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, 0, life % 2 == 0 ? worldRank() : -worldRank(), &comm);
    warm(comm);
    std::vector<int> blocks(static_cast<size_t>(worldSize()));
    std::ranges::generate(blocks, [next = 0]() mutable { return next++; });
    MPI_Reduce_scatter_block(MPI_IN_PLACE, blocks.data(), 1, MPI_INT, MPI_MAX, comm);
    EXPECT_EQ(blocks[0], rankIn(comm));
    MPI_Comm_free(&comm);
  }
  EXPECT_EQ(setUps, before + 2);  // The first of an order is not cached, since it may be the last.
}

// Rank 1 frees late, so it has nothing to offer when the others do.
TEST_F(ApartCache, RanksWhoseCachesDifferStillMeet) {
  std::optional<Duplicate> first(std::in_place);
  EXPECT_TRUE(takes(*first));
  const Duplicate second;
  if (worldRank() != 1) {
    first.reset();
  }
  EXPECT_TRUE(takes(second));
  first.reset();
  const int before = setUps;
  warm(Duplicate());
  EXPECT_EQ(setUps, before);
}

TEST_F(ApartCache, ACachedOnesFirstCallMayBeRefusedOrPassedOn) {
  std::array data{1, 2};
  EXPECT_TRUE(isError(MPI_Allreduce(MPI_IN_PLACE, data.data(), worldRank() == 0 ? 1 : 2, MPI_INT,
                                    MPI_SUM, Duplicate()),
                      MPI_ERR_NOT_SAME));
  EXPECT_TRUE(isError(MPI_Allreduce(MPI_IN_PLACE, data.data(), -1, MPI_INT, MPI_SUM, Duplicate()),
                      MPI_ERR_COUNT));
  const int before = setUps;
  warm(Duplicate());
  EXPECT_EQ(setUps, before);
}

TEST_F(ApartCache, ThreadsCompeteForThem) {
  const std::list<Duplicate> parents(3);
  std::list<std::jthread> threads;
  for (const Duplicate& parent : parents) {
    threads.emplace_back([&parent, count = 10 + 100 * threads.size()] {
      for (int life = 0; life < 12; ++life) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_dup(parent, &comm);
        EXPECT_TRUE(takes(comm, count));
        warm(comm);
        EXPECT_TRUE(takes(comm, count));
        MPI_Comm_free(&comm);
      }
    });
  }
}

TEST_F(ApartCache, EightAreKeptAtMost) {
  for (int round = 0; round < 3; ++round) {
    const std::list<Duplicate> many(20);
    for (const Duplicate& comm : many) {
      warm(comm);
    }
  }
  EXPECT_EQ(segments(), 8U);
}

}  // namespace
}  // namespace allfold::test
