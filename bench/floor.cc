// The floor: what the machine allows a collective on one host, with nothing checked or folded.
//
// A call is one trip of a cache line between the cores, and then the least copying. The bytes that
// must cross between ranks are shared out evenly, and each rank copies its share straight out of
// the next rank's memory.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <system_error>
#include <thread>

#include "contenders.h"
#include "world.h"

namespace bench {
namespace {

// A rank's counter has a page to itself, before its buffer.
constexpr size_t kHeaderBytes = 4096;

// So much could travel in the counter's cache line.
constexpr size_t kBytesInLine = 56;

template <typename T>
T checked(T result, bool failed, const char* action) {
  if (failed) {
    throw std::system_error(errno, std::generic_category(), fmt::format("floor: {}", action));
  }
  return result;
}

/// The bytes that ranks must get from other ranks, all together.
size_t crossingBytes(const Workload& workload) {
  const auto others = static_cast<size_t>(workload.ranks - 1);
  switch (workload.collective) {
    case Collective::allreduce:
      return 2 * others * workload.bytes();
    case Collective::gather:
    case Collective::scatter:
      return others * workload.blockBytes();
    default:
      return others * workload.bytes();
  }
}

/// Memory that all ranks map, with a part for each.
class Floor {
 public:
  /// Collective.
  Floor(allfold::Communicator& comm, size_t bytes)
      : rank_(static_cast<size_t>(comm.rank())),
        ranks_(static_cast<size_t>(comm.size())),
        partBytes_(kHeaderBytes + allfold::roundUp(bytes, kHeaderBytes)) {
    std::array<int, 2> file{getpid(), -1};
    if (rank_ == 0) {
      file[1] = memfd_create("allfold-bench", MFD_CLOEXEC);
      checked(0, file[1] < 0 || ftruncate(file[1], static_cast<off_t>(ranks_ * partBytes_)) != 0,
              "create shared memory");
    }
    comm.broadcast(file.data(), file.size(), 0);
    const std::string path = fmt::format("/proc/{}/fd/{}", file[0], file[1]);
    const int fd = rank_ == 0 ? file[1] : open(path.c_str(), O_RDWR | O_CLOEXEC);
    void* memory = mmap(nullptr, ranks_ * partBytes_, PROT_READ | PROT_WRITE, MAP_SHARED,
                        checked(fd, fd < 0, "open the first rank's memory"), 0);
    start_ = static_cast<std::byte*>(checked(memory, memory == MAP_FAILED, "map memory"));
    comm.barrier();
    close(fd);
  }
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;
  ~Floor() { munmap(start_, ranks_ * partBytes_); }

  std::byte* bufferOf(size_t rank) const { return start_ + rank * partBytes_ + kHeaderBytes; }

  /// A pass reads one half of the next rank's buffer, and writes the other half of this rank's. So
  /// what it reads has just been written, and is not being written now.
  void run(size_t share, size_t half) {
    meet();
    for (size_t pass = 0; share > kBytesInLine && half > 0; ++pass) {
      if (pass > 0) {
        meet();
      }
      const size_t bytes = std::min(share, half);
      std::memcpy(bufferOf(rank_) + pass % 2 * half,
                  bufferOf((rank_ + 1) % ranks_) + (pass + 1) % 2 * half, bytes);
      share -= bytes;
    }
  }

 private:
  std::atomic_ref<uint64_t> counterOf(size_t rank) const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(start_ + rank * partBytes_));
  }

  // Release and acquire: a rank that has seen the count may read that rank's buffer.
  void meet() {
    constexpr int kSpins = 2000;  // After that, the awaited rank may need this core.
    counterOf(rank_).store(++meetings_, std::memory_order_release);
    for (size_t rank = 0; rank < ranks_; ++rank) {
      for (int polls = 0; counterOf(rank).load(std::memory_order_acquire) < meetings_;) {
        polls < kSpins ? static_cast<void>(++polls) : std::this_thread::yield();
      }
    }
  }

  size_t rank_;
  size_t ranks_;
  size_t partBytes_;
  std::byte* start_;
  uint64_t meetings_ = 0;
};

}  // namespace

Contender makeFloor(World& world) {
  const auto comm = std::make_shared<allfold::Communicator>(world.connect());
  if (comm->describe().find(" on 1 host,") == std::string::npos) {
    throw std::runtime_error("the floor is for ranks that share memory on one host");
  }
  const auto prepare = [comm](const Workload& workload) {
    const auto floor = std::make_shared<Floor>(*comm, workload.bytes());
    const size_t share = crossingBytes(workload) / static_cast<size_t>(workload.ranks);
    return std::pair([floor, share, half = workload.bytes() / 2] { floor->run(share, half); },
                     floor->bufferOf(static_cast<size_t>(workload.rank)));
  };
  return {.name = "floor",
          .prepareInOwnBuffer = prepare,
          .version = "a cache line's trip between the cores, and the least copying"};
}

}  // namespace bench
