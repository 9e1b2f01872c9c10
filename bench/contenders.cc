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
constexpr std::string_view kUncompressed = "uncompressed";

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

Call prepareMpiVariable(const Workload& workload, const void* in, void* out, MPI_Op op) {
  MPI_Datatype type = allfold::mpiDatatype(workload.reduction);
  MPI_Comm all = MPI_COMM_WORLD;
  std::vector<int> counts;
  std::vector<int> starts;
  for (int rank = 0; rank < workload.ranks; ++rank) {
    counts.push_back(static_cast<int>(workload.block(rank).count));
    starts.push_back(static_cast<int>(workload.block(rank).offset));
  }
  const int own = counts[static_cast<size_t>(workload.rank)];
  const bool inPlace =
      in == out && (workload.rank == 0 || workload.collective == Collective::allgather);
  const void* from = inPlace ? MPI_IN_PLACE : workload.ownBlock(in);
  void* to = inPlace ? MPI_IN_PLACE : workload.ownBlock(out);
  switch (workload.collective) {
    case Collective::reduceScatter:
      return [=] { MPI_Reduce_scatter(in, to, counts.data(), type, op, all); };
    case Collective::allgather:
      return [=] { MPI_Allgatherv(from, own, type, out, counts.data(), starts.data(), type, all); };
    case Collective::gather:
      return [=] { MPI_Gatherv(from, own, type, out, counts.data(), starts.data(), type, 0, all); };
    case Collective::scatter:
      return [=] { MPI_Scatterv(in, counts.data(), starts.data(), type, to, own, type, 0, all); };
    default:
      return [=] {
        MPI_Alltoallv(in, counts.data(), starts.data(), type, out, counts.data(), starts.data(),
                      type, all);
      };
  }
}

Call prepareAllfoldVariable(allfold::Collectives& calls, const Workload& workload, const void* in,
                            void* out, allfold::DataType type, size_t parts) {
  std::vector<size_t> counts = workload.counts();
  for (size_t& count : counts) {
    count *= workload.reduces() ? 1 : parts;
  }
  const void* from = workload.ownBlock(in);
  void* to = workload.ownBlock(out);
  switch (workload.collective) {
    case Collective::reduceScatter:
      return [=, &calls] { calls.reduceScatterv(in, to, counts, workload.reduction); };
    case Collective::allgather:
      return [=, &calls] { calls.allgatherv(from, out, counts, type); };
    case Collective::gather:
      return [=, &calls] { calls.gatherv(from, out, counts, type, 0); };
    case Collective::scatter:
      return [=, &calls] { calls.scatterv(in, to, counts, type, 0); };
    default:
      return [=, &calls] { calls.alltoallv(in, out, counts, counts, type); };
  }
}

Call prepareMpi(const Workload& workload, const void* in, void* out) {
  MPI_Op op = operationFor(workload.reduction);
  if ((workload.reduces() && op == MPI_OP_NULL) || workload.count > INT_MAX) {
    return {};
  }
  if (workload.variable) {
    return prepareMpiVariable(workload, in, out, op);
  }
  MPI_Datatype type = allfold::mpiDatatype(workload.reduction);
  MPI_Comm all = MPI_COMM_WORLD;
  const auto count = static_cast<int>(workload.count);
  const auto block = static_cast<int>(workload.blockCount());
  const void* from = in == out ? MPI_IN_PLACE : in;
  switch (workload.collective) {
    case Collective::allreduce:
      return [=] { MPI_Allreduce(from, out, count, type, op, all); };
    case Collective::reduceScatter:
      return [=] { MPI_Reduce_scatter_block(in, workload.ownBlock(out), block, type, op, all); };
    case Collective::allgather:
      from = in == out ? from : workload.ownBlock(in);
      return [=] { MPI_Allgather(from, block, type, out, block, type, all); };
    case Collective::reduce:
      from = workload.rank == 0 ? from : in;
      return [=] { MPI_Reduce(from, out, count, type, op, 0, all); };
    case Collective::broadcast:
      return [=] { MPI_Bcast(out, count, type, 0, all); };
    case Collective::alltoall:
      return [=] { MPI_Alltoall(in, block, type, out, block, type, all); };
    case Collective::gather:
      from = in == out && workload.rank == 0 ? from : workload.ownBlock(in);
      return [=] { MPI_Gather(from, block, type, out, block, type, 0, all); };
    case Collective::scatter:
      out = in == out && workload.rank == 0 ? MPI_IN_PLACE : workload.ownBlock(out);
      return [=] { MPI_Scatter(in, block, type, out, block, type, 0, all); };
    default:
      return [=] { MPI_Barrier(all); };
  }
}

// The mode stays the environment's, so that all of allfold's columns keep the same promises.
Contender makeAllfold(const std::string& name, World& world) {
  allfold::Options options;
  if (name == kUncompressed) {
    options.compression = allfold::Compression::none;
  } else if (name != kBaseline) {
    allfold::parseAlgorithm(name.substr(kForced.size()), options);
  }
  const auto comm = std::make_shared<allfold::Communicator>(world.connect(options));
  const auto prepare = [comm](const Workload& workload, const void* in, void* out) {
    return prepareAllfold(*comm, workload, in, out);
  };
  return {name, prepare, promiseOf(*comm), name == kBaseline};
}

}  // namespace

Call prepareAllfold(allfold::Collectives& calls, const Workload& workload, const void* in,
                    void* out) {
  const allfold::Reduction reduction = workload.reduction;
  const allfold::DataType type = reduction.type().value_or(allfold::DataType::uint8);
  const size_t parts = reduction.elementSize() / sizeOf(type);
  const size_t count = workload.count;
  const size_t block = workload.blockCount();
  if (workload.variable) {
    return prepareAllfoldVariable(calls, workload, in, out, type, parts);
  }
  switch (workload.collective) {
    case Collective::allreduce:
      return [=, &calls] { calls.allreduce(in, out, count, reduction); };
    case Collective::reduceScatter:
      out = workload.ownBlock(out);
      return [=, &calls] { calls.reduceScatter(in, out, block, reduction); };
    case Collective::allgather:
      in = workload.ownBlock(in);
      return [=, &calls] { calls.allgather(in, out, block * parts, type); };
    case Collective::reduce:
      return [=, &calls] { calls.reduce(in, out, count, reduction, 0); };
    case Collective::broadcast:
      return [=, &calls] { calls.broadcast(out, count * parts, type, 0); };
    case Collective::alltoall:
      return [=, &calls] { calls.alltoall(in, out, block * parts, type); };
    case Collective::gather:
      in = workload.ownBlock(in);
      return [=, &calls] { calls.gather(in, out, block * parts, type, 0); };
    case Collective::scatter:
      out = workload.ownBlock(out);
      return [=, &calls] { calls.scatter(in, out, block * parts, type, 0); };
    default:
      return [&calls] { calls.barrier(); };
  }
}

std::string peerNames() {
  std::string names = "none, mpi, ";
  for (const std::string& name : glooPeerNames()) {
    names += name + ", ";
  }
  return names +
         "allfold-ALGORITHM, uncompressed (allfold without ALLFOLD_COMPRESS), "
         "baseline (allfold's contiguous float32 sum of as many bytes)";
}

bool isAllfold(const std::string& name) {
  return name == kBaseline || name == kUncompressed || name.starts_with(kForced);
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
