// Times ShardSum beside plain accumulation and an allreduce, on float32.
//
//     mpirun -np 2 build/bin/allfold-shard-bench
#include <allfold/mpi.h>
#include <allfold/reduce.h>
#include <allfold/shards.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <vector>

namespace {

using Floats = std::vector<float>;

enum class Way : uint8_t { plain, deferred, copied };
constexpr size_t kTurns = 15;

// Small integers, so that any order gives the same sum.
float valueOf(size_t shard, size_t i) {
  return static_cast<float>(1 + shard % 3 + i % 7);
}

class Trial {
 public:
  Trial(allfold::Communicator& comm, size_t shards, size_t count)
      : comm_(comm),
        total_(comm, shards, count, allfold::DataType::float32),
        gradient_(count),
        sum_(count),
        expected_(count) {
    for (size_t shard = 0; shard < shards; ++shard) {
      produce(shard, gradient_);
      allfold::sum<float>(expected_.data(), expected_.data(), gradient_.data(), count);
    }
  }

  /// The slowest rank's seconds, without those for producing the shards.
  double run(Way way) {
    seconds_ = 0;
    for (size_t shard = total_.firstShard(); shard < total_.endShard(); ++shard) {
      // The peer's first shard needs no copy: it is produced where the sum will be.
      const bool starts = way == Way::plain && shard == total_.firstShard();
      produce(shard, starts ? sum_ : gradient_);
      timed([&] {
        if (way == Way::deferred) {
          total_.addDeferred(shard, gradient_.data());
        } else if (way == Way::copied) {
          total_.add(shard, gradient_.data());
        } else if (!starts) {
          allfold::sum<float>(sum_.data(), sum_.data(), gradient_.data(), sum_.size());
        }
      });
    }
    Floats& result = way == Way::plain ? sum_ : gradient_;
    timed([&] {
      way == Way::plain
          ? comm_.allreduce(result.data(), result.data(), result.size(), allfold::Op::sum)
          : total_.allreduce(comm_, result.data());
    });
    if (result != expected_) {
      throw std::runtime_error("a sum is wrong");
    }
    comm_.allreduce(&seconds_, &seconds_, 1, allfold::Op::max);
    return seconds_;
  }

 private:
  static void produce(size_t shard, Floats& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = valueOf(shard, i);
    }
  }

  template <typename Step>
  void timed(Step step) {
    comm_.barrier();
    const auto start = std::chrono::steady_clock::now();
    step();
    seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  allfold::Communicator& comm_;
  allfold::ShardSum total_;
  Floats gradient_;
  Floats sum_;
  Floats expected_;
  double seconds_ = 0;
};

void compare(allfold::Communicator& comm, size_t shards, size_t bytes) {
  Trial trial(comm, shards, bytes / sizeof(float));
  std::array<std::array<double, kTurns>, 3> times{};
  for (size_t turn = 0; turn < kTurns; ++turn) {
    for (const Way way : {Way::plain, Way::deferred, Way::copied}) {
      trial.run(way);  // Brings its buffers into the cache, if they fit.
      times[static_cast<size_t>(way)][turn] = trial.run(way);
    }
  }
  std::ranges::for_each(times, std::ranges::sort);
  const double plain = times[0][kTurns / 2];
  if (comm.rank() == 0) {
    fmt::print("{:6}{:10}{:12.1f}{:12.2f}{:8.2f}\n", shards, bytes, plain * 1e6,
               times[1][kTurns / 2] / plain, times[2][kTurns / 2] / plain);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);
  if (comm.rank() == 0) {
    fmt::print("{}; the last two are times as multiples of the plain one\n", comm.describe());
    fmt::print("shards     bytes  plain (us) addDeferred     add\n");
  }
  for (const size_t perRank : {1, 8, 3}) {
    for (const size_t kib : {16, 256, 4 << 10, 32 << 10}) {
      compare(comm, perRank * static_cast<size_t>(comm.size()), kib << 10);
    }
  }
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
