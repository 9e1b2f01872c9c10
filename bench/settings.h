// The command line of allfold-bench.
#pragma once

#include <allfold/types.h>

#include <CLI/App.hpp>

#include <cstddef>
#include <string>
#include <vector>

#include "sim/cluster.h"
#include "workload.h"

namespace bench {

// The engines that this build has.
inline constexpr bool kHasMpi = ALLFOLD_BENCH_MPI != 0;
inline constexpr bool kHasGloo = ALLFOLD_BENCH_GLOO != 0;

struct Settings {
  static constexpr int kEveryRoot = -1;
  static constexpr int kBuckets = 8;  // In a step with --overlap.

  std::vector<Collective> collectives;
  std::vector<size_t> sizes;  // In bytes.
  std::vector<allfold::Reduction> reductions;
  size_t viewRow = 0;  // In elements. 0 for contiguous buffers.
  int iterations = 0;  // 0 chooses by size.
  int warmups = 5;
  int turns = 0;  // 0 chooses by time.
  int skew = 0;   // In microseconds.
  int root = 0;
  int overlap = -1;  // The microseconds of computing before each bucket, or -1 for blocking calls.
  Data data = Data::normal;
  bool busy = false;
  bool variable = false;
  bool check = true;
  bool rewrite = true;
  bool outOfPlace = false;
  bool sharedBuffers = false;
  bool device = false;
  bool accuracy = false;
  bool overGloo = false;
  std::vector<std::string> peers;
  std::string jsonPath;
  std::string storePath;
  std::string interface;
  sim::Cluster cluster;  // To simulate, if it has any hosts.
};

/// Throws CLI::ParseError, for --help too.
Settings parseSettings(CLI::App& app, int argc, char** argv);

/// Each has a collective and a root.
std::vector<std::pair<Collective, int>> tablesOf(const Settings& settings, int ranks);

}  // namespace bench
