#include "sim/measure.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "calls.h"
#include "sim/pages.h"

namespace bench::sim {
namespace {

/// An input and an output buffer for each rank. If the results are not checked, all ranks share one
/// pair.
class Buffers {
 public:
  Buffers(const Workload& workload, bool checks)
      : bytes_(allfold::roundUp(workload.bytes(), 64)),
        pitch_(checks ? 2 * bytes_ : 0),
        pages_(fitting(static_cast<size_t>(workload.ranks) * pitch_) + 2 * bytes_) {}

  std::byte* input(int rank) const { return pages_.data() + static_cast<size_t>(rank) * pitch_; }
  std::byte* output(int rank) const { return input(rank) + bytes_; }

 private:
  // Returns `bytes`, or throws if twice as much exceeds the machine's memory. Messages in flight
  // and scratch take about as much as the buffers do.
  static size_t fitting(size_t bytes) {
    if (2 * bytes > static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))) {
      throw std::runtime_error(fmt::format(
          "checking needs {} MiB for all ranks' buffers; try smaller sizes, or --check 0",
          bytes >> 19));
    }
    return bytes;
  }

  size_t bytes_;
  size_t pitch_;
  Pages pages_;
};

Workload ofRank(Workload workload, int rank) {
  workload.rank = rank;
  return workload;
}

// Computing the reference result is slow with many ranks, so it is computed only once if that is
// enough to check all outputs.
size_t countWrong(Workload workload, const Buffers& buffers, Promise promise) {
  using enum Collective;
  const size_t size = workload.reduction.elementSize();
  if (workload.collective == reduceScatter) {
    for (int rank = 1; rank < workload.ranks; ++rank) {
      std::memcpy(ofRank(workload, rank).ownBlock(buffers.output(0)),
                  ofRank(workload, rank).ownBlock(buffers.output(rank)),
                  workload.block(rank).count * size);
    }
    workload.collective = allreduce;
    return workload.countWrong(buffers.output(0), workload.ranks, promise);
  }
  const bool areAlike = workload.collective == allreduce || workload.collective == allgather ||
                        workload.collective == broadcast;
  size_t wrong = 0;
  for (int rank = 0; rank < workload.ranks; ++rank) {
    if (rank > 0 && areAlike) {
      for (size_t at = 0; at < workload.bytes(); at += size) {
        wrong += std::memcmp(buffers.output(rank) + at, buffers.output(0) + at, size) != 0 ? 1 : 0;
      }
    } else if (workload.collective != reduce || rank == workload.root) {
      wrong += ofRank(workload, rank).countWrong(buffers.output(rank), workload.ranks, promise);
    }
  }
  return wrong;
}

}  // namespace

Result measure(Job& job, const Cluster& cluster, const Workload& workload, bool checks) {
  const Buffers buffers(workload, checks);
  const Outcome outcome = job.run([&](allfold::Communicator& comm) {
    const int rank = comm.rank();
    if (checks) {
      workload.fill(
          workload.collective == Collective::broadcast ? buffers.output(rank) : buffers.input(rank),
          rank);
    }
    prepareAllfold(comm, ofRank(workload, rank), buffers.input(rank), buffers.output(rank))();
  });
  return {workload,
          outcome,
          lowerBound(cluster, workload),
          timeBestTextbook(cluster, workload),
          checks ? std::optional(countWrong(workload, buffers, promiseOf(job.firstRank())))
                 : std::nullopt,
          job.firstRank().describeLastCall()};
}

}  // namespace bench::sim
