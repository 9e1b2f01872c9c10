// allfold-bench: times allreduce beside its peers, turn by turn, and checks every result.
#include <CLI/CLI.hpp>

#include <algorithm>
#include <iostream>

#include "contenders.h"
#include "race.h"
#include "report.h"
#include "world.h"

namespace bench {
namespace {

/// Whether all of allfold's results were right. A peer's wrong results are shown, but are its own.
bool runAll(const Settings& settings) {
  World world(settings);
  allfold::Communicator comm = world.connect();
  std::vector<Contender> peers(settings.peers.size());
  std::ranges::transform(settings.peers, peers.begin(),
                         [&](const std::string& name) { return makePeer(name, world); });
  std::optional<Report> report;
  if (world.rank() == 0) {
    report.emplace(settings, world.size(), comm.describe());
  }
  bool right = true;
  for (const size_t size : settings.sizes) {
    for (const allfold::Reduction& reduction : settings.reductions) {
      const Row row = race(settings, comm, peers, reduction, size);
      right = right && row.own.wrong.value_or(0) == 0;
      for (size_t i = 0; i < row.peers.size(); ++i) {
        const auto& peer = row.peers[i];
        right = right && (!peer || !isAllfold(settings.peers[i]) || peer->wrong.value_or(0) == 0);
      }
      if (report) {
        report->add(row);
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
