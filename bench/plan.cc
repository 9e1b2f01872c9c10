// allfold-plan-bench: the time and the memory that one rank of the largest job takes to plan its
// first call. That is the tables of hosts, the choice of a plan, and the rank's program.
#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <new>

#include "schedule/planner.h"
#include "schedule/program_cache.h"

namespace {

using namespace allfold;
using namespace allfold::detail;

size_t heapBytes = 0;
size_t mostHeapBytes = 0;

struct Placement {
  int perHost;
  bool roundRobin = false;
};

struct Figures {
  double milliseconds = 0;
  double mebibytes = 0;
};

Figures planOnce(std::span<const int> labels, int rank, Collective collective, size_t count) {
  const size_t before = mostHeapBytes = heapBytes;
  const auto start = std::chrono::steady_clock::now();
  const Topology topology(labels);
  ProgramKey key{{collective}, Access::staged, sizeof(float), sizeof(float)};
  key.problem.shape = Planner(topology, {}).plan(key, count, kAssumedLink).shape;
  const auto program = ProgramCache(topology, rank).get(key);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return {time.count(), static_cast<double>(mostHeapBytes - before) / kMiB};
}

/// The worst of the first, a middle and the last rank, and of a small and a large call.
Figures planWorst(const Placement& placement, Collective collective) {
  constexpr int kRanks = Communicator::kMaxRanks;
  std::vector<int> labels(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    labels[static_cast<size_t>(rank)] =
        placement.roundRobin ? rank % (kRanks / placement.perHost) : rank / placement.perHost;
  }
  Figures worst;
  for (const int rank : {0, kRanks / 3, kRanks - 1}) {
    for (const size_t total : {size_t{kRanks}, 64 * kMiB}) {
      std::array<Figures, 3> turns;
      for (Figures& turn : turns) {
        turn = planOnce(labels, rank, collective,
                        patternOf(collective).hasBlocks() ? total / kRanks : total);
      }
      std::ranges::sort(turns, {}, &Figures::milliseconds);
      worst = {std::max(worst.milliseconds, turns[1].milliseconds),
               std::max(worst.mebibytes, turns[1].mebibytes)};
    }
  }
  return worst;
}

}  // namespace

// NOLINTBEGIN(cppcoreguidelines-no-malloc): these are the allocator.
[[gnu::noinline]] void* operator new(size_t bytes) {
  void* memory = std::malloc(bytes);
  if (memory == nullptr) {
    throw std::bad_alloc();
  }
  mostHeapBytes = std::max(mostHeapBytes, heapBytes += malloc_usable_size(memory));
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  heapBytes -= malloc_usable_size(memory);
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept {
  operator delete(memory);
}
// NOLINTEND(cppcoreguidelines-no-malloc)

int main() try {
  constexpr std::array kCollectives{
      Collective::allreduce, Collective::reduceScatter, Collective::allgather, Collective::reduce,
      Collective::broadcast, Collective::gather,        Collective::alltoall};
  std::cout << fmt::format(
      "# Planning a first call on {} ranks: ms / MiB of heap at the peak\n{:24}",
      Communicator::kMaxRanks, "# ranks on a host");
  for (const Collective collective : kCollectives) {
    std::cout << fmt::format("{:>15}", name(collective));
  }
  double mostMemory = 0;
  for (const Placement& placement : {Placement{1}, {8}, {64}, {96}, {512}, {8, true}}) {
    std::cout << fmt::format("\n{:24}", fmt::format("{}{}", placement.perHost,
                                                    placement.roundRobin ? ", round robin" : ""));
    for (const Collective collective : kCollectives) {
      const auto [milliseconds, mebibytes] = planWorst(placement, collective);
      std::cout << fmt::format("{:>15}", fmt::format("{:.1f} / {:.1f}", milliseconds, mebibytes))
                << std::flush;
      mostMemory = std::max(mostMemory, mebibytes);
    }
  }
  std::cout << '\n';
  return mostMemory <= 32 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "allfold-plan-bench: " << error.what() << '\n';
  return 2;
}
