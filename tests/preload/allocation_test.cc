// Each of one rank's allocations fails in turn, once and for good.
#include "preload/harness.h"
#include "support/allocations.h"

namespace allfold::test {
namespace {

constexpr int kLarge = 300'000;
std::array<int, kLarge> operands;  // MPI may not be able to cancel a message.

struct Attempt {
  int status;
  int result;
};

Attempt sum(MPI_Comm comm, int value, int count) {
  std::fill_n(operands.data(), count, value);
  const int status = MPI_Allreduce(MPI_IN_PLACE, operands.data(), count, MPI_INT, MPI_SUM, comm);
  return {status, operands[static_cast<size_t>(count) - 1]};
}

void check(Attempt attempt, int value) {
  if (attempt.status == MPI_SUCCESS) {
    EXPECT_EQ(attempt.result, value * worldSize());
  } else if (worldRank() == 1) {
    EXPECT_TRUE(isError(attempt.status, MPI_ERR_NO_MEM));
  } else {
    EXPECT_TRUE(isError(attempt.status, MPI_ERR_OTHER, {"rank 1"}));
  }
}

void failEachAllocation(int count) {
  for (const bool forGood : {false, true}) {
    int happened = 1;
    for (long index = 0; happened != 0; ++index) {
      SCOPED_TRACE(testing::Message() << "allocation " << index << (forGood ? " and on" : ""));
      std::optional<FailingAllocation> failing;
      if (worldRank() == 1) {
        spareOtherThreads();
        failing.emplace(index, forGood);
      }
      const Duplicate comm;
      const Attempt first = sum(comm, 1, count);
      const Attempt second = sum(comm, 100, count);
      failing.reset();
      check(first, 1);
      check(second, 100);
      happened = FailingAllocation::happened() ? 1 : 0;
      ALLFOLD_PLAIN(Allreduce)(MPI_IN_PLACE, &happened, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
  }
}

TEST(ApartAllocations, InANewCommunicatorAndSmallCalls) {
  failEachAllocation(1);
  failEachAllocation(1000);
}

TEST(ApartAllocations, InALargeCall) {
  failEachAllocation(kLarge);
}

}  // namespace
}  // namespace allfold::test
