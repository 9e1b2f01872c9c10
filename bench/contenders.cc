#include "contenders.h"

#include <allfold/mpi.h>

#include <algorithm>
#include <climits>
#include <map>

#include "world.h"

namespace bench {
namespace {

constexpr std::string_view kForced = "allfold-";
constexpr std::string_view kBaseline = "baseline";

/// MPI's own operation, or a custom reducer as a plugin. MPI_OP_NULL if there is neither.
MPI_Op operationFor(const allfold::Reduction& reduction) {
  using enum allfold::DataType;
  using allfold::Op;
  const std::optional<Op> op = reduction.op();
  if (!op) {
    try {
      return allfold::mpiOp(reduction);
    } catch (const allfold::Error&) {
      return MPI_OP_NULL;
    }
  }
  const std::map<Op, MPI_Op> known{{Op::sum, MPI_SUM},       {Op::product, MPI_PROD},
                                   {Op::max, MPI_MAX},       {Op::min, MPI_MIN},
                                   {Op::bitAnd, MPI_BAND},   {Op::bitOr, MPI_BOR},
                                   {Op::bitXor, MPI_BXOR},   {Op::logicalAnd, MPI_LAND},
                                   {Op::logicalOr, MPI_LOR}, {Op::logicalXor, MPI_LXOR}};
  const auto type = reduction.type();
  const bool has = type <= uint64 || type == float32 || type == float64 ||
                   ((type == complex64 || type == complex128) && op <= Op::product) ||
                   (type == boolean && op >= Op::logicalAnd);
  return has && known.contains(*op) ? known.at(*op) : MPI_OP_NULL;
}

Call prepareMpi(const Workload& workload, const void* in, void* out) {
  MPI_Op op = operationFor(workload.reduction);
  if (op == MPI_OP_NULL || workload.count > INT_MAX) {
    return {};
  }
  return [from = in == out ? MPI_IN_PLACE : in, out, count = static_cast<int>(workload.count),
          type = allfold::mpiDatatype(workload.reduction),
          op] { MPI_Allreduce(from, out, count, type, op, MPI_COMM_WORLD); };
}

// The mode stays the environment's, so that all of allfold's columns keep the same promises.
Contender makeAllfold(const std::string& name, World& world) {
  allfold::Options options;
  if (name != kBaseline) {
    allfold::parseAlgorithm(name.substr(kForced.size()), options);
  }
  const auto comm = std::make_shared<allfold::Communicator>(world.connect(options));
  const auto prepare = [comm](const Workload& workload, const void* in, void* out) -> Call {
    return [=] { comm->allreduce(in, out, workload.count, workload.reduction); };
  };
  return {name, prepare, comm->mode() == allfold::Mode::exact, name == kBaseline};
}

}  // namespace

std::string peerNames() {
  std::string names = "none, mpi, ";
  for (const std::string& name : glooPeerNames()) {
    names += name + ", ";
  }
  return names + "allfold-ALGORITHM, baseline (allfold's contiguous float32 sum of as many bytes)";
}

bool isAllfold(const std::string& name) {
  return name == kBaseline || name.starts_with(kForced);
}

bool isPeerName(const std::string& name) {
  return name == "mpi" || isAllfold(name) || std::ranges::count(glooPeerNames(), name) > 0;
}

Contender makePeer(const std::string& name, World& world) {
  if (name == "mpi") {
    return {name, prepareMpi};
  }
  return isAllfold(name) ? makeAllfold(name, world) : makeGlooPeer(name, world);
}

}  // namespace bench
