// One workload on a simulated job, beside its bound and the best textbook algorithm.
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
  std::optional<size_t> wrong;  // Over all ranks, if checked.
  std::string choice;           // How allfold ran it.
};

/// `workload` is rank 0's. `checks` is for a job that moves data.
Result measure(Job& job, const Cluster& cluster, const Workload& workload, bool checks);

}  // namespace bench::sim
