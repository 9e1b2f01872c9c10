#include <allfold/custom.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "ranks/world.h"
#include "support/resources.h"

namespace allfold::test {
namespace {

constexpr size_t kThreadedCount = 600'007;

// The ranks need not have the same number.
Communicator withThreads(const Options& options = {}) {
  setenv("ALLFOLD_THREADS", worldRank() == 0 ? "3" : "2", 1);
  Communicator comm = connect(options);
  unsetenv("ALLFOLD_THREADS");
  return comm;
}

TEST(ThreadedSteps, KeepTheBits) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = withThreads(options);
    EXPECT_TRUE(allreduces(comm, {DataType::float32, Op::sum}, kThreadedCount, true)) << name;
    EXPECT_TRUE(allreduces(comm, {DataType::bfloat16, Op::avg}, kThreadedCount, false)) << name;
    EXPECT_TRUE(allreduces(comm, {DataType::float16, Op::norm2}, kThreadedCount, true)) << name;

    std::vector<int32_t> all(kThreadedCount * static_cast<size_t>(comm.size()));
    std::vector<int32_t> expected(all.size());
    std::iota(expected.begin(), expected.end(), 0);
    comm.allgather(&expected[kThreadedCount * static_cast<size_t>(comm.rank())], all.data(),
                   kThreadedCount);
    EXPECT_TRUE(all == expected) << name;
  }
}

// It compares ids and not counts, since an earlier test's thread may still be ending.
TEST(ThreadedSteps, StartForLargeCallsOnly) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = withThreads();
  const auto before = threadIds();
  EXPECT_TRUE(allreduces(comm, {DataType::float32, Op::sum}, 50'000, true));
  EXPECT_TRUE(std::ranges::includes(before, threadIds()));
  const SharedBuffer buffer = comm.allocate(kThreadedCount * sizeof(float));
  const std::span values(buffer.data<float>(), kThreadedCount);
  std::ranges::fill(values, 1.5F);
  comm.allreduce(values.data(), values.data(), kThreadedCount, Op::sum);
  EXPECT_EQ(std::ranges::count(values, 1.5F * static_cast<float>(comm.size())), kThreadedCount);
  EXPECT_FALSE(std::ranges::includes(before, threadIds()));
}

TEST(ThreadedSteps, LeaveAUsersReducerOnTheCallersThread) {
  static const std::thread::id caller = std::this_thread::get_id();
  static std::atomic<bool> elsewhere = false;
  static const Reduction sum =
      registerReducer<int32_t>("sum-on-one-thread", Commutes::yes, [](int a, int b) {
        if (std::this_thread::get_id() != caller) {
          elsewhere = true;
        }
        return a + b;
      });
  Communicator comm = withThreads();
  std::vector<int32_t> values(kThreadedCount, 2);
  comm.allreduce(values.data(), values.data(), kThreadedCount, sum);
  EXPECT_EQ(std::ranges::count(values, 2 * comm.size()), kThreadedCount);
  EXPECT_FALSE(elsewhere);
}

}  // namespace
}  // namespace allfold::test
