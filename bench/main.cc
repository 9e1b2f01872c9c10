// allfold-bench: times collectives beside their peers, turn by turn, and checks every result.
#include <CLI/CLI.hpp>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <thread>

#include "accuracy.h"
#include "contenders.h"
#include "gpu.h"
#include "race.h"
#include "report.h"
#include "simulation.h"
#include "world.h"

namespace bench {
namespace {

/// Without starting CUDA, which would make every call on host memory ask the driver about it.
std::string unusedGpus() {
  std::error_code absent;
  const auto count = std::ranges::distance(
      std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", absent));
  return count == 0 ? "no GPU" : "GPUs: " + std::to_string(count) + ", used only with --device";
}

/// A peer's wrong results are shown, but are its own.
bool isRight(const Settings& settings, const Row& row) {
  bool right = row.own.wrong.value_or(0) == 0;
  for (size_t i = 0; i < row.peers.size(); ++i) {
    const auto& peer = row.peers[i];
    right = right && (!peer || !isAllfold(settings.peers[i]) || peer->wrong.value_or(0) == 0);
  }
  return right;
}

/// Whether all of allfold's results were right.
bool runAll(const Settings& settings) {
  if (!settings.cluster.hosts.empty()) {
    return runSimulation(settings, settings.cluster);
  }
  World world(settings);
  const auto tables = tablesOf(settings, world.size());
  const std::string gpus = settings.device ? gpu::select(world.rank()) : unusedGpus();
  allfold::Communicator comm = world.connect();
  std::vector<Contender> peers(settings.peers.size());
  std::ranges::transform(settings.peers, peers.begin(),
                         [&](const std::string& name) { return makePeer(name, world); });
  if (settings.accuracy) {
    return reportAccuracy(settings, comm, peers);
  }
  std::jthread busy;
  if (settings.busy) {
    busy = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    });
  }
  std::optional<Report> report;
  if (world.rank() == 0) {
    report.emplace(settings, peers, world.size(), comm.describe() + ", " + gpus);
  }
  bool right = true;
  for (const auto& [collective, root] : tables) {
    const bool sized = collective != Collective::barrier;
    for (const size_t size : sized ? settings.sizes : std::vector<size_t>{0}) {
      for (const allfold::Reduction& reduction : settings.reductions) {
        const Row row = race(settings, comm, peers, collective, reduction, size, root);
        right = right && isRight(settings, row);
        if (report) {
          report->add(row);
        }
      }
    }
  }
  if (report) {
    report->finish(comm.describeLink());
  }
  return right;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  CLI::App app(
      "Times allfold's collectives beside MPI's and Gloo's. Start it with mpirun, or with RANK, "
      "WORLD_SIZE and --store. With --hosts it simulates a cluster instead, in one process.",
      "allfold-bench");
  try {
    return bench::runAll(bench::parseSettings(app, argc, argv)) ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    // The first rank speaks for all. If the others failed too, mpirun could end it before it has.
    return bench::launcherRank() == 0 && app.exit(error) != 0 ? 2 : 0;
  }
} catch (const std::bad_alloc&) {
  std::cerr << "allfold-bench: out of memory; try smaller sizes or fewer ranks\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << std::string("allfold-bench: ") + error.what() + "\n";
  return 2;
}
