#include "contenders.h"

#include <allfold/mpi.h>

#include <algorithm>
#include <array>
#include <climits>

#include "world.h"

namespace bench {
namespace {

constexpr std::string_view kForced = "allfold-";

Call prepareMpi(const Workload& workload, const void* in, void* out) {
  using allfold::DataType;
  if (workload.type == DataType::float16 || workload.type == DataType::bfloat16 ||
      workload.count > INT_MAX) {
    return {};
  }
  const std::array ops{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
  return
      [from = in == out ? MPI_IN_PLACE : in, out, count = static_cast<int>(workload.count),
       type = allfold::mpiDatatype(workload.type), op = ops.at(static_cast<size_t>(workload.op))] {
        MPI_Allreduce(from, out, count, type, op, MPI_COMM_WORLD);
      };
}

// The mode stays the environment's, so that all of allfold's columns keep the same promises.
Contender makeForced(const std::string& name, World& world) {
  allfold::Options options;
  allfold::parseAlgorithm(name.substr(kForced.size()), options);
  const auto comm = std::make_shared<allfold::Communicator>(world.connect(options));
  const auto prepare = [comm](const Workload& workload, const void* in, void* out) -> Call {
    return [=] { comm->allreduce(in, out, workload.count, {workload.type, workload.op}); };
  };
  return {name, prepare, comm->mode() == allfold::Mode::exact};
}

}  // namespace

std::string peerNames() {
  std::string names = "none, mpi, ";
  for (const std::string& name : glooPeerNames()) {
    names += name + ", ";
  }
  return names + "allfold-ALGORITHM";
}

bool isPeerName(const std::string& name) {
  return name == "mpi" || name.starts_with(kForced) ||
         std::ranges::count(glooPeerNames(), name) > 0;
}

Contender makePeer(const std::string& name, World& world) {
  if (name == "mpi") {
    return {name, prepareMpi};
  }
  return name.starts_with(kForced) ? makeForced(name, world) : makeGlooPeer(name, world);
}

}  // namespace bench
