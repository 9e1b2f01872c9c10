// allfold-bench: times allreduce beside its peers, turn by turn, and checks every result.
#include <allfold/index.h>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>

#include "contenders.h"
#include "report.h"
#include "world.h"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

/// One contender, ready to run one workload.
struct Entry {
  Call call;
  void* in = nullptr;
  void* out = nullptr;
  bool exact = false;
  std::vector<double> times{};
};

class Race {
 public:
  Race(const Settings& settings, World& world) : settings_(settings), comm_(world.connect()) {
    for (const std::string& name : settings.peers) {
      peers_.push_back(makePeer(name, world));
    }
  }

  std::string setup() const { return comm_.describe(); }

  Row run(const Workload& workload) {
    const size_t bytes = workload.bytes();
    const size_t gap = settings_.outOfPlace ? allfold::roundUp(bytes, 4096) : 0;
    input_.resize(bytes);
    workload.fill(input_.data(), comm_.rank());
    std::vector<std::byte> ordinary(gap + bytes);
    const allfold::SharedBuffer shared = comm_.allocate(settings_.sharedBuffers ? gap + bytes : 0);

    std::byte* own = settings_.sharedBuffers ? shared.data<std::byte>() : ordinary.data();
    const auto call = [&] {
      comm_.allreduce(own, own + gap, workload.count, {workload.type, workload.op});
    };
    std::vector<Entry> entries{{call, own, own + gap, comm_.mode() == allfold::Mode::exact}};
    for (const Contender& peer : peers_) {
      std::byte* in = ordinary.data();
      entries.push_back({peer.prepare(workload, in, in + gap), in, in + gap, peer.exact});
    }
    takeTurns(entries);

    Row row{workload, finish(entries.front(), workload), {}};
    for (Entry& entry : std::span(entries).subspan(1)) {
      row.peers.push_back(entry.call ? std::optional(finish(entry, workload)) : std::nullopt);
    }
    comm_.barrier();  // A peer's buffers must outlive its last messages.
    return row;
  }

 private:
  // Contenders alternate, so that a slow moment of the machine hits all of them.
  void takeTurns(std::vector<Entry>& entries) {
    constexpr int kLeastTurns = 7;
    constexpr int kMostTurns = 501;
    constexpr double kMicroseconds = 5e5;
    const int byDefault =
        static_cast<int>(std::clamp<size_t>((size_t{128} << 20) / (input_.size() + 1), 2, 20));
    const int calls = settings_.iterations > 0 ? settings_.iterations : byDefault;
    double spent = 0;
    const auto wanted = [&](int turn) {
      return settings_.turns > 0
                 ? turn < settings_.turns
                 : turn < kLeastTurns || (turn < kMostTurns && spent < kMicroseconds);
    };
    for (int turn = 0; wanted(turn); ++turn) {
      for (Entry& entry : entries) {
        if (entry.call) {
          for (int i = 0; turn == 0 && i < settings_.warmups; ++i) {
            restore(entry);
            entry.call();
          }
          double time = timeCalls(entry, calls).count();
          comm_.allreduce(&time, &time, 1, allfold::Op::max);
          entry.times.push_back(time / calls);
          spent += time;
        }
      }
    }
  }

  Microseconds timeCalls(const Entry& entry, int calls) {
    Microseconds total{};
    const int together = settings_.rewrite ? 1 : calls;
    for (int done = 0; done < calls; done += together) {
      restore(entry);
      comm_.barrier();
      // A rank that slept in the first barrier is late out of it. An untimed call lines ranks up.
      if (settings_.rewrite) {
        comm_.barrier();
      } else {
        entry.call();
      }
      const auto start = Clock::now();
      for (int i = 0; i < together; ++i) {
        entry.call();
      }
      total += Clock::now() - start;
    }
    return total;
  }

  void restore(const Entry& entry) const {
    std::ranges::copy(input_, static_cast<std::byte*>(entry.in));
  }

  Measurement finish(Entry& entry, const Workload& workload) {
    std::ranges::sort(entry.times);
    Measurement measurement{entry.times[entry.times.size() / 2], {}};
    if (settings_.check) {
      std::fill_n(static_cast<std::byte*>(entry.out), input_.size(), std::byte{0xff});
      restore(entry);
      entry.call();
      uint64_t wrong = workload.countWrong(entry.out, comm_.size(), entry.exact);
      comm_.allreduce(&wrong, &wrong, 1, allfold::Op::sum);
      measurement.wrong = wrong;
    }
    return measurement;
  }

  const Settings& settings_;
  allfold::Communicator comm_;
  std::vector<Contender> peers_;
  std::vector<std::byte> input_;
};

/// Whether all of allfold's results were right. A peer's wrong results are shown, but are its own.
bool runAll(const Settings& settings) {
  World world(settings);
  Race race(settings, world);
  std::optional<Report> report;
  if (world.rank() == 0) {
    report.emplace(settings, world.size(), race.setup());
  }
  bool right = true;
  for (const allfold::Op op : settings.ops) {
    for (const size_t size : settings.sizes) {
      for (const allfold::DataType type : settings.types) {
        const Row row = race.run({type, op, size / allfold::sizeOf(type)});
        right = right && row.own.wrong.value_or(0) == 0;
        for (size_t i = 0; i < row.peers.size(); ++i) {
          const auto& peer = row.peers[i];
          if (peer && settings.peers[i].starts_with("allfold")) {
            right = right && peer->wrong.value_or(0) == 0;
          }
        }
        if (report) {
          report->add(row);
        }
      }
    }
  }
  if (report) {
    report->finish();
  }
  return right;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  CLI::App app("Times allfold's allreduce beside MPI's and Gloo's. Start it with mpirun.",
               "allfold-bench");
  try {
    return bench::runAll(bench::parseSettings(app, argc, argv)) ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    // The first rank speaks for all. If the others failed too, mpirun could end it before it has.
    return bench::launcherRank() == 0 && app.exit(error) != 0 ? 2 : 0;
  }
} catch (const std::exception& error) {
  std::cerr << std::string("allfold-bench: ") + error.what() + "\n";
  return 2;
}
