// Memory and processor use.
#include <malloc.h>

#include <ctime>
#include <fstream>
#include <thread>

#include "ranks/world.h"
#include "support/allocations.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = size_t{1} << 20;

size_t heapBytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

size_t sharedBytes() {
  std::ifstream maps("/proc/self/maps");
  size_t total = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:allfold") != std::string::npos) {
      total +=
          std::stoul(line.substr(line.find('-') + 1), nullptr, 16) - std::stoul(line, nullptr, 16);
    }
  }
  return total;
}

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
