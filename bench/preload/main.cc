// Times the preload beside the direct API and beside MPI, which PMPI_ names still reach.
#include <allfold/mpi.h>

#include <CLI/CLI.hpp>
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "workload.h"

namespace {

using allfold::DataType;
using allfold::Op;
using Allreduce = decltype(MPI_Allreduce);

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

class Bench {
 public:
  explicit Bench(int turns) : turns_(turns) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  bool allRight() const { return allRight_; }

  void takenCalls() {
    // Where a segment happens to lie is worth more than the difference that is measured.
    std::vector<Pair> pairs;
    std::generate_n(std::back_inserter(pairs), std::min(turns_, 24), [&] { return connect(); });
    print("\n# float32 sum in place, us\n{:>10} {:>10} {:>10} {:>10} {:>9} {:>13}\n", "bytes",
          "MPI", "direct", "preload", "speed-up", "of direct's");
    for (const size_t bytes : {size_t{8}, kKiB, 16 * kKiB, 256 * kKiB, 4 * kMiB, 32 * kMiB}) {
      Data data(bytes, rank_);
      float* values = data.values.data();
      const int count = data.count();
      const int calls = static_cast<int>(std::clamp<size_t>(16 * kMiB / bytes, 2, 50));
      std::vector<Times> times(3);
      for (int turn = 0; turn < turnsFor(bytes); ++turn) {
        Pair& pair = pairs[static_cast<size_t>(turn / 2) % pairs.size()];
        const auto with = [&](Allreduce* allreduce) {
          return time(data, calls, [&] {
            allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, pair.comm);
          });
        };
        const auto direct = [&] {
          return time(data, calls, [&] { pair.direct.allreduce(values, values, count, Op::sum); });
        };
        times[0].push_back(with(PMPI_Allreduce));
        for (const int contender : {1 + turn % 2, 2 - turn % 2}) {
          times[contender].push_back(contender == 1 ? direct() : with(MPI_Allreduce));
        }
      }
      check(data, true, [&] { pairs[0].direct.allreduce(values, values, count, Op::sum); });
      check(data, true, [&] { data.reduce(MPI_Allreduce, pairs[0].comm); });
      check(data, false, [&] { data.reduce(PMPI_Allreduce, pairs[0].comm); });
      print("{:>10} {:>10.3f} {:>10.3f} {:>10.3f} {:>9.2f} {:>12.0f}%\n", bytes, median(times[0]),
            median(times[1]), median(times[2]), paired(times[0], times[2], std::divides()),
            100 * paired(times[1], times[2], std::divides()));
    }
    for (Pair& pair : pairs) {
      MPI_Comm_free(&pair.comm);
    }
  }

  // With no element MPI does next to nothing, so neither waits nor noise hide the cost.
  void passedCalls() {
    MPI_Op users = MPI_OP_NULL;
    MPI_Op_create(addInts, 1, &users);
    MPI_Datatype derived = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(1, MPI_INT, &derived);
    MPI_Type_commit(&derived);
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank_ % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank_ % 2, 0, &inter);

    print("\n# calls that are passed on, ns\n{:<26} {:>8} {:>8} {:>8} {:>8}\n", "", "count 0",
          "added", "count 1", "added");
    passedCall("long double", 1.5L, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    passedCall("MPI_MAXLOC", std::array{rank_ + 1, rank_}, MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
    passedCall("user operation", 3, MPI_INT, users, MPI_COMM_WORLD);
    passedCall("the same on a derived type", 3, derived, users, MPI_COMM_WORLD);
    passedCall("intercommunicator", 3, MPI_INT, MPI_SUM, inter);
    passedCall("MPI_COMM_SELF", 3, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
    MPI_Type_free(&derived);
    MPI_Op_free(&users);
  }

  /// Before any communicator has been freed, so that none inherits a set-up.
  void firstLives() {
    std::vector<MPI_Comm> held;
    const auto hold = [&](Allreduce*, MPI_Comm comm) { held.push_back(comm); };
    lives("a first communicator: MPI_Comm_dup and some calls", std::min(turns_, 7), hold,
          {{8, 1}, {8, 100}, {16 * kKiB, 1}, {256 * kKiB, 1}, {4 * kMiB, 1}});
    for (MPI_Comm& comm : held) {
      MPI_Comm_free(&comm);
    }
  }

  void laterLives() {
    const auto release = [](Allreduce* allreduce, MPI_Comm comm) {
      (allreduce == MPI_Allreduce ? MPI_Comm_free : PMPI_Comm_free)(&comm);
    };
    lives("a loop of MPI_Comm_dup, some calls and MPI_Comm_free", std::min(turns_, 31), release,
          {{8, 1}, {8, 100}, {16 * kKiB, 1}, {16 * kKiB, 100}, {256 * kKiB, 1}, {4 * kMiB, 1}});
  }

 private:
  using Times = std::vector<double>;

  struct Pair {
    allfold::Communicator direct;
    MPI_Comm comm = MPI_COMM_NULL;
  };

  struct Data {
    Data(size_t bytes, int rank)
        : workload{{DataType::float32, Op::sum}, bytes / sizeof(float)}, input(workload.count) {
      workload.fill(input.data(), rank);
      values = input;
    }

    int count() const { return static_cast<int>(input.size()); }
    void restore() { std::ranges::copy(input, values.begin()); }
    void reduce(Allreduce* allreduce, MPI_Comm comm) {
      allreduce(MPI_IN_PLACE, values.data(), count(), MPI_FLOAT, MPI_SUM, comm);
    }

    bench::Workload workload;
    std::vector<float> input;
    std::vector<float> values;
  };

  // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
  static void addInts(void* in, void* inOut, int* count, MPI_Datatype* /*datatype*/) {
    for (int i = 0; i < *count; ++i) {
      static_cast<int*>(inOut)[i] += static_cast<int*>(in)[i];
    }
  }

  static double median(Times times) {
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  /// The median over the turns of a comparison within each, which drift does not affect.
  template <typename Compare>
  static double paired(Times first, const Times& second, Compare compare) {
    std::ranges::transform(first, second, first.begin(), compare);
    return median(first);
  }

  template <typename... Parts>
  void print(fmt::format_string<Parts...> format, Parts&&... parts) const {
    if (rank_ == 0) {
      fmt::print(format, std::forward<Parts>(parts)...);
    }
  }

  int turnsFor(size_t bytes) const { return bytes > kMiB ? (turns_ + 9) / 10 : turns_; }

  /// Microseconds a call, on the slowest rank.
  template <typename Call>
  static double time(int calls, Call call) {
    PMPI_Barrier(MPI_COMM_WORLD);
    call();  // Lines the ranks up.
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) {
      call();
    }
    const std::chrono::duration<double, std::micro> spent =
        std::chrono::steady_clock::now() - start;
    double each = spent.count() / calls;
    PMPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return each;
  }

  template <typename Call>
  static double time(Data& data, int calls, Call call) {
    data.restore();
    return time(calls, call);
  }

  template <typename Call>
  void check(Data& data, bool exact, Call call) {
    data.restore();
    call();
    allRight_ = allRight_ && data.workload.countWrong(data.values.data(), size_, exact) == 0;
  }

  /// A large call makes the preload set its communicator up.
  Pair connect() const {
    Pair pair{allfold::fromMpi(MPI_COMM_WORLD)};
    MPI_Comm_dup(MPI_COMM_WORLD, &pair.comm);
    Data large(4 * kMiB, rank_);
    large.reduce(MPI_Allreduce, pair.comm);
    pair.direct.allreduce(large.values.data(), large.values.data(), large.values.size(), Op::sum);
    return pair;
  }

  /// Each of `cases` is a size in bytes and a number of calls.
  template <typename End>
  void lives(const char* title, int turns, End end,
             const std::vector<std::pair<size_t, int>>& cases) {
    print("\n# {}, us\n{:>10} {:>6} {:>10} {:>10} {:>9}\n", title, "bytes", "calls", "MPI",
          "preload", "speed-up");
    for (const auto& [bytes, calls] : cases) {
      Data data(bytes, rank_);
      const auto live = [&, calls = calls](Allreduce* allreduce) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int call = 0; call < calls; ++call) {
          allreduce(data.input.data(), data.values.data(), data.count(), MPI_FLOAT, MPI_SUM, comm);
        }
        end(allreduce, comm);
      };
      Times plain;
      Times preloaded;
      for (int turn = 0; turn < turns; ++turn) {
        plain.push_back(time(data, 1, [&] { live(PMPI_Allreduce); }));
        preloaded.push_back(time(data, 1, [&] { live(MPI_Allreduce); }));
      }
      check(data, true, [&] { live(MPI_Allreduce); });
      print("{:>10} {:>6} {:>10.1f} {:>10.1f} {:>9.2f}\n", bytes, calls, median(plain),
            median(preloaded), paired(plain, preloaded, std::divides()));
    }
  }

  template <typename T>
  void passedCall(const char* name, T in, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    print("{:<26}", name);
    for (const int count : {0, 1}) {
      T expected{};
      T out{};
      Times plain;
      Times preloaded;
      for (int turn = 0; turn < turns_; ++turn) {
        plain.push_back(
            time(200, [&] { PMPI_Allreduce(&in, &expected, count, datatype, op, comm); }));
        preloaded.push_back(
            time(200, [&] { MPI_Allreduce(&in, &out, count, datatype, op, comm); }));
      }
      allRight_ = allRight_ && out == expected;
      print(" {:>8.1f} {:>8.1f}", 1e3 * median(plain),
            1e3 * paired(preloaded, plain, std::minus()));
    }
    print("\n");
  }

  int turns_;
  int rank_ = 0;
  int size_ = 0;
  bool allRight_ = true;
};

int run(int argc, char** argv) {
  int turns = 501;
  bool threads = false;
  CLI::App app("Times liballfold_preload.so. Run it under mpirun, on 2 ranks or more.");
  app.add_option("--turns", turns, "How often each contender is timed")->check(CLI::PositiveNumber);
  app.add_flag("--threads", threads, "Ask for MPI_THREAD_MULTIPLE");
  CLI11_PARSE(app, argc, argv);

  int level = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(nullptr, nullptr, level, &level);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size < 2 || dlsym(RTLD_DEFAULT, "MPI_Allreduce") == dlsym(RTLD_DEFAULT, "PMPI_Allreduce")) {
    throw std::runtime_error("it takes at least 2 ranks, and the preload ahead of MPI");
  }
  Bench bench(turns);
  bench.firstLives();
  bench.takenCalls();
  bench.passedCalls();
  bench.laterLives();
  MPI_Finalize();
  if (!bench.allRight()) {
    throw std::runtime_error("a result is wrong");
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
