#include <gtest/gtest.h>

#include <algorithm>

#include "base/thread_pool.h"
#include "topology/rendezvous.h"

namespace allfold::test {
namespace {

using detail::Hello;

Hello onCores(int first, int count, uint32_t machine = 1) {
  Hello hello;
  hello.machine = machine;
  for (int core = first; core < first + count; ++core) {
    CPU_SET(core, &hello.cores);
  }
  return hello;
}

size_t threadsOfFirst(const std::vector<Hello>& hellos) {
  return detail::ownedThreads(hellos, hellos.front()).most;
}

TEST(OwnedThreads, AreTheRanksShareOfItsCoresAndQuota) {
  EXPECT_EQ(threadsOfFirst({onCores(0, 1), onCores(1, 1)}), 1);
  EXPECT_EQ(threadsOfFirst(std::vector(5, onCores(0, 2))), 1);
  EXPECT_EQ(threadsOfFirst({onCores(0, 6), onCores(0, 6)}), 3);
  EXPECT_EQ(threadsOfFirst({onCores(0, 3), onCores(3, 8)}), 3);
  EXPECT_EQ(threadsOfFirst({onCores(0, 2), onCores(0, 2, 2)}), 2);
  EXPECT_EQ(threadsOfFirst({onCores(0, 64), onCores(0, 64)}), 4);
  Hello limited = onCores(0, 64);
  limited.quotaCores = 4 + 1;
  EXPECT_EQ(threadsOfFirst({limited, limited}), 2);
}

TEST(ThreadPool, RunsEachPartOnce) {
  detail::ThreadPool pool({3});
  std::vector<int> runs(37);
  for (int round = 1; round <= 2000; ++round) {
    EXPECT_EQ(pool.wake(), 3);
    pool.run(runs.size(), [&](size_t part) { ++runs[part]; });
    ASSERT_EQ(std::ranges::count(runs, round), runs.size());
  }
}

TEST(ThreadPool, LeavesBusyCoresAlone) {
  detail::ThreadPool pool({4, std::thread::hardware_concurrency() + 4096});
  EXPECT_EQ(pool.wake(), 1);
}

}  // namespace
}  // namespace allfold::test
