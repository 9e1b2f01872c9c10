// The command line of allfold-bench.
#pragma once

#include <allfold/types.h>

#include <CLI/App.hpp>

#include <cstddef>
#include <string>
#include <vector>

#include "workload.h"

namespace bench {

struct Settings {
  std::vector<Collective> collectives;
  std::vector<size_t> sizes;  // In bytes.
  std::vector<allfold::Reduction> reductions;
  size_t viewRow = 0;  // In elements. 0 for contiguous buffers.
  int iterations = 0;  // 0 chooses by size.
  int warmups = 5;
  int turns = 0;  // 0 chooses by time.
  int skew = 0;   // In microseconds.
  bool busy = false;
  bool variable = false;
  bool check = true;
  bool rewrite = false;
  bool outOfPlace = false;
  bool sharedBuffers = false;
  bool device = false;
  bool accuracy = false;
  bool overGloo = false;
  std::vector<std::string> peers;
  std::string jsonPath;
  std::string storePath;
  std::string interface;
};

/// Throws CLI::ParseError, for --help too.
Settings parseSettings(CLI::App& app, int argc, char** argv);

}  // namespace bench
