#include <gtest/gtest.h>

#include <algorithm>

#include "base/thread_pool.h"
#include "context/rendezvous.h"

namespace allfold::test {
namespace {

using detail::Hello;

struct Placed {
  Hello hello;
  detail::CpuMask cpus;
};

Placed onCores(int first, int count, uint32_t machine = 1) {
  Placed rank;
  rank.hello.machine = machine;
  for (int core = first; core < first + count; ++core) {
    rank.cpus.add(core);
  }
  return rank;
}

detail::MachineShare shareOfFirst(const std::vector<Placed>& ranks) {
  std::vector<Hello> hellos;
  std::vector<detail::CpuMask> cpus;
  for (const Placed& rank : ranks) {
    hellos.push_back(rank.hello);
    cpus.push_back(rank.cpus);
  }
  return {hellos, cpus, 0};
}

size_t threadsOfFirst(const std::vector<Placed>& ranks) {
  return shareOfFirst(ranks).threads().most;
}

TEST(MachineShare, CountsCoresBeyondTheFirst1024) {
  std::vector<Placed> ranks;
  for (int core = 0; core < 1500; ++core) {
    ranks.push_back(onCores(core, 1));
  }
  detail::WaitPolicy policy;
  shareOfFirst(ranks).fit(policy);
  EXPECT_FALSE(policy.oversubscribed);
  ranks.push_back(onCores(1499, 1));
  shareOfFirst(ranks).fit(policy);
  EXPECT_TRUE(policy.oversubscribed);
  EXPECT_EQ(threadsOfFirst({onCores(2000, 3), onCores(2003, 3)}), 3);
}

TEST(OwnedThreads, AreTheRanksShareOfItsCoresAndQuota) {
  EXPECT_EQ(threadsOfFirst({onCores(0, 1), onCores(1, 1)}), 1);
  EXPECT_EQ(threadsOfFirst(std::vector(5, onCores(0, 2))), 1);
  EXPECT_EQ(threadsOfFirst({onCores(0, 6), onCores(0, 6)}), 3);
  EXPECT_EQ(threadsOfFirst({onCores(0, 3), onCores(3, 8)}), 3);
  EXPECT_EQ(threadsOfFirst({onCores(0, 2), onCores(0, 2, 2)}), 2);
  EXPECT_EQ(threadsOfFirst({onCores(0, 64), onCores(0, 64)}), 4);
  Placed limited = onCores(0, 64);
  limited.hello.quotaCores = 4 + 1;
  EXPECT_EQ(threadsOfFirst({limited, limited}), 2);
}

TEST(ThreadPool, RunsEachPartOnce) {
  detail::ThreadPool pool;
  std::vector<int> runs(37);
  for (int round = 1; round <= 2000; ++round) {
    EXPECT_EQ(pool.wake({3}), 3);
    pool.run(runs.size(), [&](size_t part) { ++runs[part]; });
    ASSERT_EQ(std::ranges::count(runs, round), runs.size());
  }
}

TEST(ThreadPool, LeavesBusyCoresAlone) {
  detail::ThreadPool pool;
  EXPECT_EQ(pool.wake({4, std::thread::hardware_concurrency() + 4096}), 1);
}

}  // namespace
}  // namespace allfold::test
