// Times the preload beside MPI, in turns.
#include <CLI/CLI.hpp>
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "calls.h"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr int kRequests = 4000;

struct Settings {
  int turns = 41;
  std::vector<size_t> sizes{8, 128, kKiB, 16 * kKiB, 256 * kKiB, 4 * kMiB, 32 * kMiB};
  std::vector<std::string> functions;
  std::vector<std::string> tables{"lives", "communicators", "requests", "calls", "loops", "passed"};
  bool inPlace = false;
  bool times = false;
  bool threads = false;
};

struct Comparison {
  double mpi;  // Microseconds.
  double preload;
  double speedUp;  // The median of the turns' own, which drift does not affect.
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::string sizeName(size_t bytes) {
  return bytes % kMiB == 0   ? fmt::format("{}M", bytes / kMiB)
         : bytes % kKiB == 0 ? fmt::format("{}K", bytes / kKiB)
                             : std::to_string(bytes);
}

// A rank that slept in the first barrier is late out of it.
template <typename Step>
Microseconds timeTogether(Step step) {
  MPIS(Barrier)(MPI_COMM_WORLD);
  MPIS(Barrier)(MPI_COMM_WORLD);
  const auto start = Clock::now();
  step();
  return Clock::now() - start;
}

/// `turn` takes a Side and returns this rank's time. The slowest rank's counts.
template <typename Turn>
Comparison compare(int turns, Turn turn) {
  std::array<std::vector<double>, 2> times;
  std::vector<double> ratios;
  for (int index = -1; index < turns; ++index) {
    std::array<double, 2> both{};
    for (const int side : {index & 1, 1 - (index & 1)}) {
      both.at(side) = turn(static_cast<Side>(side)).count();
    }
    MPIS(Allreduce)(MPI_IN_PLACE, both.data(), 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (index >= 0) {
      times[0].push_back(both[0]);
      times[1].push_back(both[1]);
      ratios.push_back(both[0] / both[1]);
    }
  }
  return {median(times[0]), median(times[1]), median(ratios)};
}

class Bench {
 public:
  explicit Bench(const Settings& settings) : settings_(settings) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  }

  bool allRight() const { return allRight_; }

  void lives() {
    livesTable("MPI_Comm_dup, 1 call and MPI_Comm_free", 1);
    livesTable("MPI_Comm_dup, 10 calls and MPI_Comm_free", 10);
  }

  void communicators() {
    const auto isAllreduce = [](const Function& function) {
      return function.collective == Collective::allreduce && function.form == Function::plain;
    };
    // The world takes MPI's side.
    const auto beside = [&](MpiCall& call, const auto& other) {
      return compare(10 * settings_.turns, [&](Side side) {
        return other([&](MPI_Comm comm) {
          call.rewriteInput();
          return timeTogether(
              [&] { call.run(Side::preload, side == Side::mpi ? MPI_COMM_WORLD : comm); });
        });
      });
    };
    table("the first call on a duplicate, over the same call on the world", sizesTo(256 * kKiB),
          isAllreduce, [&](MpiCall& call, size_t /*bytes*/) {
            return beside(call, [](const auto& time) {
              MPI_Comm comm = MPI_COMM_NULL;
              MPI_Comm_dup(MPI_COMM_WORLD, &comm);
              const Microseconds taken = time(comm);
              MPI_Comm_free(&comm);
              return taken;
            });
          });
    std::array<MPI_Comm, 200> live{};
    for (MPI_Comm& comm : live) {
      MPI_Comm_dup(MPI_COMM_WORLD, &comm);
      MPI_Barrier(comm);
    }
    table("a call on the 200th live duplicate, over the same call on the world",
          sizesTo(256 * kKiB), isAllreduce, [&](MpiCall& call, size_t /*bytes*/) {
            check(call, live.back());
            return beside(call, [&](const auto& time) { return time(live.back()); });
          });
    for (MPI_Comm& comm : live) {
      MPI_Comm_free(&comm);
    }
  }

  void requests() {
    print(
        "\n# starting {} requests, and MPI_Waitany until all have ended, "
        "ms\n{:<36}{:>8}{:>8}{:>9}\n",
        kRequests, "", "MPI", "preload", "speed-up");
    waitForAny("messages", 0);
    waitForAny("messages, and 2 MPI_Iallreduce", 2);
    waitForAny("MPI_Iallreduce", kRequests);
  }

  void calls() {
    for (const bool reducing : {true, false}) {
      const auto wanted = [&](const Function& function) {
        return MpiCall(function, 0, false).reduces() == reducing;
      };
      table("each call alone, its input rewritten", settings_.sizes, wanted,
            [&](MpiCall& call, size_t bytes) {
              const auto calls = static_cast<int>(std::clamp<size_t>(4 * kMiB / bytes, 1, 50));
              return compare(turnsFor(bytes), [&](Side side) {
                Microseconds total{};
                for (int done = 0; done < calls; ++done) {
                  call.rewriteInput();
                  total += timeTogether([&] { call.run(side, MPI_COMM_WORLD); });
                }
                return total / calls;
              });
            });
    }
  }

  void loops() {
    const auto rooted = [](const Function& function) {
      using enum Collective;
      return std::ranges::count(std::array{reduce, broadcast, gather, scatter},
                                function.collective) > 0;
    };
    table("a loop of calls, in which senders may run ahead", sizesTo(256 * kKiB), rooted,
          [&](MpiCall& call, size_t bytes) {
            const auto calls = static_cast<int>(std::min<size_t>(16 * kMiB / bytes, 1000));
            return compare(settings_.turns, [&](Side side) {
              return timeTogether([&] {
                       for (int done = 0; done < calls; ++done) {
                         call.rewriteInput();
                         call.run(side, MPI_COMM_WORLD);
                       }
                     }) /
                     calls;
            });
          });
  }

  void passed() {
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank_ % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank_ % 2, 0, &inter);
    print("\n# an MPI_Allreduce that is passed on, ns\n{:<21}{:>8}{:>8}\n", "", "MPI", "added");
    passedCall("long double", 1.5L, MPI_LONG_DOUBLE, MPI_COMM_WORLD);
    passedCall("intercommunicator", 3, MPI_INT, inter);
    passedCall("MPI_COMM_SELF", 3, MPI_INT, MPI_COMM_SELF);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
  }

 private:
  template <typename... Parts>
  void print(fmt::format_string<Parts...> format, Parts&&... parts) const {
    if (rank_ == 0) {
      fmt::print(format, std::forward<Parts>(parts)...);
    }
  }

  int turnsFor(size_t bytes) const {
    return bytes > 4 * kMiB ? (settings_.turns + 3) / 4 : settings_.turns;
  }

  std::vector<size_t> sizesTo(size_t limit) const {
    std::vector<size_t> sizes = settings_.sizes;
    std::erase_if(sizes, [&](size_t bytes) { return bytes > limit; });
    return sizes;
  }

  void check(MpiCall& call, MPI_Comm comm) {
    for (const Side side : {Side::mpi, Side::preload}) {
      allRight_ = call.isRight(side, comm) && allRight_;
    }
  }

  template <typename Wanted, typename Measure>
  void table(const char* title, const std::vector<size_t>& sizes, Wanted wanted, Measure measure) {
    const int width = settings_.times ? 24 : 7;
    print("\n# speed-up: {}\n{:<21}", title, "");
    for (const size_t bytes : sizes) {
      print("{:>{}}", sizeName(bytes), width);
    }
    print("{:>7}\n", "mean");
    double logSum = 0;
    int rows = 0;
    for (const Function& function : functions()) {
      const auto& names = settings_.functions;
      if (!wanted(function) || (!names.empty() && std::ranges::count(names, function.name) == 0)) {
        continue;
      }
      print("{:<21}", function.name);
      double rowLogSum = 0;
      for (const size_t bytes : sizes) {
        MpiCall call(function, bytes, settings_.inPlace);
        const Comparison found =
            measure(call, function.collective == Collective::barrier ? 1 : bytes);
        check(call, MPI_COMM_WORLD);
        const std::string times = fmt::format("{:.2f}/{:.2f}=", found.mpi, found.preload);
        print("{:>{}}", fmt::format("{}{:.2f}", settings_.times ? times : "", found.speedUp),
              width);
        rowLogSum += std::log(found.speedUp) / static_cast<double>(sizes.size());
      }
      print("{:>7.2f}\n", std::exp(rowLogSum));
      logSum += rowLogSum;
      ++rows;
    }
    print("geometric mean: {:.2f}\n", std::exp(logSum / std::max(rows, 1)));
  }

  void livesTable(const char* title, int calls) {
    const auto wanted = [](const Function& function) {
      return function.form != Function::variable;
    };
    const size_t limit = 4 * kMiB / static_cast<size_t>(calls);
    table(title, sizesTo(limit), wanted, [&](MpiCall& call, size_t bytes) {
      const auto live = [&](Side side, auto step) {
        MPI_Comm comm = MPI_COMM_NULL;
        ON(side, Comm_dup)(MPI_COMM_WORLD, &comm);
        for (int done = 0; done < calls; ++done) {
          step(comm);
        }
        ON(side, Comm_free)(&comm);
      };
      const int lives = bytes <= 16 * kKiB ? 10 : 1;
      const Comparison found = compare(settings_.turns, [&](Side side) {
        call.rewriteInput();
        const Microseconds total = timeTogether([&] {
          for (int done = 0; done < lives; ++done) {
            live(side, [&](MPI_Comm comm) { call.run(side, comm); });
          }
        });
        return total / lives;
      });
      live(Side::preload, [&](MPI_Comm comm) { check(call, comm); });
      return found;
    });
  }

  // The other requests are messages round a ring. The reductions come last, and so end last.
  void waitForAny(const char* name, int reductions) {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int messages = kRequests - reductions;
    const Comparison found = compare((settings_.turns + 3) / 4, [&](Side side) {
      std::vector<MPI_Request> requests(kRequests);
      std::vector<int> values(kRequests, 1);
      const Microseconds taken = timeTogether([&] {
        for (int at = 0; at < messages; at += 2) {
          values[at] = 0;
          MPI_Irecv(&values[at], 1, MPI_INT, (rank_ + 1) % size, 0, MPI_COMM_WORLD, &requests[at]);
          MPI_Isend(&values[at + 1], 1, MPI_INT, (rank_ + size - 1) % size, 0, MPI_COMM_WORLD,
                    &requests[at + 1]);
        }
        for (int at = messages; at < kRequests; ++at) {
          ON(side, Iallreduce)(MPI_IN_PLACE, &values[at], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                               &requests[at]);
        }
        for (int left = kRequests, index = 0; left > 0; --left) {
          ON(side, Waitany)(kRequests, requests.data(), &index, MPI_STATUS_IGNORE);
        }
      });
      allRight_ = allRight_ && std::ranges::count(values, 1) == messages &&
                  std::ranges::count(values, size) == reductions;
      return taken;
    });
    print("{:<36}{:>8.2f}{:>8.2f}{:>9.2f}\n", name, found.mpi / 1000, found.preload / 1000,
          found.speedUp);
  }

  // With no element MPI does next to nothing, so neither waits nor noise hide the cost.
  template <typename T>
  void passedCall(const char* name, T in, MPI_Datatype datatype, MPI_Comm comm) {
    T out{};
    T expected{};
    const Comparison found = compare(settings_.turns, [&](Side side) {
      auto* allreduce = ON(side, Allreduce);
      return timeTogether([&] {
        for (int done = 0; done < 1000; ++done) {
          allreduce(&in, &out, 0, datatype, MPI_SUM, comm);
        }
      });
    });
    MPIS(Allreduce)(&in, &expected, 1, datatype, MPI_SUM, comm);
    MPI_Allreduce(&in, &out, 1, datatype, MPI_SUM, comm);
    allRight_ = allRight_ && out == expected;
    print("{:<21}{:>8.1f}{:>8.1f}\n", name, found.mpi, found.preload - found.mpi);
  }

  const Settings& settings_;
  int rank_ = 0;
  bool allRight_ = true;
};

int run(int argc, char** argv) {
  Settings settings;
  std::vector<std::string> names;
  for (const Function& function : functions()) {
    names.emplace_back(function.name);
  }
  CLI::App app("Times liballfold_preload.so. Run it under mpirun, on 2 ranks or more.");
  app.add_option("--turns", settings.turns, "How often each contender is timed")
      ->check(CLI::PositiveNumber);
  app.add_option("--sizes", settings.sizes, "Of the larger buffer, such as 8,4K,1MiB")
      ->delimiter(',')
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(size_t{1}, 1024 * kMiB));
  app.add_option("--functions", settings.functions, "The rows; all by default")
      ->delimiter(',')
      ->transform(CLI::IsMember(names, CLI::ignore_case));
  app.add_option("--tables", settings.tables, "All by default")
      ->delimiter(',')
      ->transform(CLI::IsMember(Settings().tables, CLI::ignore_case));
  app.add_flag("--in-place", settings.inPlace, "Use MPI_IN_PLACE");
  app.add_flag("--times", settings.times, "Also print MPI's and the preload's microseconds");
  app.add_flag("--threads", settings.threads, "Ask for MPI_THREAD_MULTIPLE");
  CLI11_PARSE(app, argc, argv);

  int level = settings.threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(nullptr, nullptr, level, &level);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size < 2 || dlsym(RTLD_DEFAULT, "MPI_Allreduce") == findInMpi("MPI_Allreduce")) {
    throw std::runtime_error("it takes at least 2 ranks, and the preload ahead of MPI");
  }
  Bench bench(settings);
  for (const auto& [name, table] : {std::pair("lives", &Bench::lives),
                                    {"communicators", &Bench::communicators},
                                    {"requests", &Bench::requests},
                                    {"calls", &Bench::calls},
                                    {"loops", &Bench::loops},
                                    {"passed", &Bench::passed}}) {
    if (std::ranges::count(settings.tables, name) > 0) {
      (bench.*table)();
    }
  }
  MPI_Finalize();
  if (!bench.allRight()) {
    throw std::runtime_error("a result is wrong");
  }
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
