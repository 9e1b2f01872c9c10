// Memory and processor use.
#include "support/resources.h"

#include <ctime>
#include <iostream>
#include <thread>

#include "ranks/world.h"
#include "support/allocations.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = size_t{1} << 20;

TEST(Resources, AWarmCallAllocatesNothing) {
  std::vector<float> data(700'001, 1);
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    if (comm.describe().find("Gloo bound") != std::string::npos) {
      continue;  // Gloo queues each write to its I/O thread.
    }
    const auto calls = [&] {
      for (const size_t count : {size_t{1}, size_t{3000}, data.size(), size_t{70'000}}) {
        comm.allreduce(data.data(), data.data(), count, Op::max);
        const View<float> view(data.data(), {count / 2}, {2});
        comm.allreduce(view, view, {DataType::float32, Op::maxAbs});
        comm.alltoall(data.data(), data.data(), count / static_cast<size_t>(comm.size()));
        comm.broadcast(data.data(), count, static_cast<int>(count) % comm.size());
      }
    };
    for (int i = 0; i < 8; ++i) {
      calls();
    }
    const size_t before = allocationsOfThisThread();
    calls();
    EXPECT_EQ(allocationsOfThisThread() - before, 0U) << name;
  }
}

TEST(Resources, MemoryDoesNotGrowWithTheMessage) {
  std::vector<bfloat16> data((worldSize() <= 4 ? 64 : 16) * kMiB / 2, bfloat16(1));
  for (const auto& [name, options] : placements()) {
    const size_t before = heapBytes();
    Communicator comm = connect(options);
    const size_t connected = heapBytes();
    comm.allreduce(data.data(), data.data(), data.size(), Op::sum);
    const View<bfloat16> everyOther(data.data(), {data.size() / 64, 32}, {64, 1});
    comm.allreduce(everyOther, everyOther, {DataType::bfloat16, Op::scaledSum, 0.5});
    const size_t staging = sharedBytes() / static_cast<size_t>(comm.size());
    EXPECT_LE(heapBytes() + staging, before + 32 * kMiB) << name;
    if (comm.describe().find("on 1 host") != std::string::npos) {
      EXPECT_LE(heapBytes() + staging, connected + 4 * kMiB);
    }
  }
  EXPECT_EQ(sharedBytes(), 0U);
}

TEST(Resources, EveryCollectiveKeepsToTheLimitsOnAnyNumberOfRanks) {
  const auto size = static_cast<size_t>(worldSize());
  const size_t block = kMiB / size;
  const std::vector<int> in(block * size, 1);
  std::vector<int> out(in.size());
  const auto hasOnly = [&](int value, size_t count) {
    const bool right = std::cmp_equal(std::count(out.data(), out.data() + count, value), count);
    std::ranges::fill(out, 0);
    return right;
  };
  Communicator comm = connect();
  const bool isRoot = comm.rank() == 0;
  const size_t before = heapBytes();
  comm.allreduce(in.data(), out.data(), in.size(), Op::sum);
  EXPECT_TRUE(hasOnly(comm.size(), in.size()));
  comm.reduce(in.data(), out.data(), in.size(), Op::sum, 0);
  EXPECT_TRUE(hasOnly(isRoot ? comm.size() : 0, in.size()));
  comm.reduceScatter(in.data(), out.data(), block, Op::sum);
  EXPECT_TRUE(hasOnly(comm.size(), block));
  comm.allgather(in.data(), out.data(), block);
  EXPECT_TRUE(hasOnly(1, in.size()));
  comm.alltoall(in.data(), out.data(), block);
  EXPECT_TRUE(hasOnly(1, in.size()));
  comm.gather(in.data(), out.data(), block, 0);
  EXPECT_TRUE(hasOnly(isRoot ? 1 : 0, in.size()));
  comm.scatter(in.data(), out.data(), block, 0);
  EXPECT_TRUE(hasOnly(1, block));
  std::ranges::fill(out, isRoot ? 7 : 0);
  comm.broadcast(out.data(), out.size(), 0);
  EXPECT_TRUE(hasOnly(7, in.size()));

  const size_t heap = std::max(heapBytes(), before) - before;
  EXPECT_LE(sharedBytes(),
            (comm.describe().find("groups") != std::string::npos ? 13 : 3) * kMiB * size);
  EXPECT_LE(heap, 21 * kMiB);
  if (isRoot) {
    std::cout << comm.describe() << ": " << sharedBytes() / size / 1024
              << " KiB of shared memory for each rank, and " << heap / 1024 << " KiB of heap\n";
  }
}

TEST(Resources, SplitsOnOneHostCostLittle) {
  Communicator comm = connect();
  if (comm.describe().find("on 1 host") == std::string::npos) {
    GTEST_SKIP() << "it takes one host";
  }
  const auto size = static_cast<size_t>(comm.size());
  const ptrdiff_t descriptors = descriptorCount();
  const ptrdiff_t threads = std::ssize(threadIds());
  const size_t memory = heapBytes() + sharedBytes() / size;
  std::vector<Communicator> splits;
  std::vector<float> data(500'000);
  while (splits.size() < 50) {
    Communicator& split =
        splits.emplace_back(comm.split(0, static_cast<int>(splits.size()) % 2 * -comm.rank()));
    for (const size_t count : {size_t{1}, size_t{100}, data.size()}) {
      split.allreduce(data.data(), data.data(), count, Op::max);
    }
    split.barrierAsync().wait();
  }
  comm.barrier();
  std::this_thread::sleep_for(100ms);  // For the threads that are ending.
  EXPECT_LE(descriptorCount(), descriptors + 10);
  EXPECT_LE(std::ssize(threadIds()), threads + 4);
  const size_t each =
      (heapBytes() + sharedBytes() / size - memory - data.size() * 4) / splits.size();
  EXPECT_LE(each, 256 * 1024);
  if (comm.rank() == 0) {
    std::cout << splits.size() << " splits: " << descriptorCount() - descriptors << " descriptors, "
              << std::ssize(threadIds()) - threads << " threads, and " << each / 1024
              << " KiB each\n";
  }
}

TEST(Resources, ASecondSetUpSharesTheFirstsMemory) {
  const Communicator first = connect();
  const ptrdiff_t descriptors = descriptorCount();
  Communicator second = connect();
  if (second.describe().find("on 1 host") == std::string::npos) {
    GTEST_SKIP() << "it takes one host";
  }
  EXPECT_TRUE(works(second));
  EXPECT_EQ(descriptorCount(), descriptors);
}

TEST(Resources, ManySharedBuffersAreEachFound) {
  Communicator comm = connect();
  std::vector<SharedBuffer> buffers(40);
  constexpr size_t kCount = 40'000;
  for (size_t round = 0; round < 3 * buffers.size(); ++round) {
    buffers[round * 7 % buffers.size()] = comm.allocate((1 + round % 3) * kCount * sizeof(int));
  }
  for (const SharedBuffer& buffer : buffers) {
    int* last = std::span(buffer.data<int>(), buffer.size() / sizeof(int)).last(kCount).data();
    std::fill_n(last, kCount, 1);
    comm.allreduce(last, last, kCount, Op::sum);
    EXPECT_EQ(std::count(last, last + kCount, comm.size()), kCount);
  }
}

TEST(Resources, ALongWaitSleeps) {
  ALLFOLD_NEED_RANKS(2);
  for (const bool sharedMemory : {true, false}) {
    Communicator comm = connect({.sharedMemory = sharedMemory});
    comm.barrier();
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(comm.rank() == 0 ? 500ms : 0ms);
    comm.barrier();
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10) << comm.describe();
  }
}

}  // namespace
}  // namespace allfold::test
