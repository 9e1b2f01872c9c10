// Times one workload on a simulated job, and compares it with the lower bound and with the best
// textbook algorithm.
#pragma once

#include <optional>

#include "sim/job.h"
#include "sim/textbook.h"

namespace bench::sim {

struct Result {
  Workload workload;
  Outcome outcome;
  double bound;
  Timed textbook;
  std::optional<size_t> wrong;  // The number of wrong elements on all ranks, if checked.
  std::string choice;           // How allfold ran it.
};

/// `workload` describes the call on rank 0. Checking the results, with `checks`, needs a job that
/// moves data.
Result measure(Job& job, const Cluster& cluster, const Workload& workload, bool checks);

}  // namespace bench::sim
