// MPI's own collectives, as a contender.
#include <allfold/mpi.h>

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>

#include "contenders.h"

namespace bench {
namespace {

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
      in == out && (workload.rank == workload.root || workload.collective == Collective::allgather);
  const void* from = inPlace ? MPI_IN_PLACE : workload.ownBlock(in);
  void* to = inPlace ? MPI_IN_PLACE : workload.ownBlock(out);
  switch (workload.collective) {
    case Collective::reduceScatter:
      return [=] { MPI_Reduce_scatter(in, to, counts.data(), type, op, all); };
    case Collective::allgather:
      return [=] { MPI_Allgatherv(from, own, type, out, counts.data(), starts.data(), type, all); };
    case Collective::gather:
      return [=] {
        MPI_Gatherv(from, own, type, out, counts.data(), starts.data(), type, workload.root, all);
      };
    case Collective::scatter:
      return [=] {
        MPI_Scatterv(in, counts.data(), starts.data(), type, to, own, type, workload.root, all);
      };
    default:
      return [=] {
        MPI_Alltoallv(in, counts.data(), starts.data(), type, out, counts.data(), starts.data(),
                      type, all);
      };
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
      from = workload.rank == workload.root ? from : in;
      return [=] { MPI_Reduce(from, out, count, type, op, workload.root, all); };
    case Collective::broadcast:
      return [=] { MPI_Bcast(out, count, type, workload.root, all); };
    case Collective::alltoall:
      return [=] { MPI_Alltoall(in, block, type, out, block, type, all); };
    case Collective::gather:
      from = in == out && workload.rank == workload.root ? from : workload.ownBlock(in);
      return [=] { MPI_Gather(from, block, type, out, block, type, workload.root, all); };
    case Collective::scatter:
      out = in == out && workload.rank == workload.root ? MPI_IN_PLACE : workload.ownBlock(out);
      return [=] { MPI_Scatter(in, block, type, out, block, type, workload.root, all); };
    default:
      return [=] { MPI_Barrier(all); };
  }
}

Start prepareMpiAsync(const Workload& workload, const void* in, void* out) {
  return [=, type = allfold::mpiDatatype(workload.reduction),
          op = operationFor(workload.reduction)]() -> Call {
    // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): the function that it returns waits.
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(in == out ? MPI_IN_PLACE : in, out, static_cast<int>(workload.count), type, op,
                   MPI_COMM_WORLD, &request);
    return [request]() mutable { MPI_Wait(&request, MPI_STATUS_IGNORE); };
    // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
  };
}

std::string mpiVersion() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string version(text.data(), std::strcspn(text.data(), ",\n"));
  std::ranges::replace(version, '\t', ' ');
  return version;
}

/// The variables that tune an MPI, or the malloc that its temporary buffers come from. mpirun hands
/// its own options to the ranks in this form too.
std::vector<std::string> mpiSettings() {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"OMPI_MCA_btl", "OMPI_MCA_coll", "OMPI_MCA_hwloc", "OMPI_MCA_mpi_yield", "OMPI_MCA_mtl",
       "OMPI_MCA_op_", "OMPI_MCA_pml", "OMPI_MCA_smsc", "MPIR_CVAR_", "I_MPI_", "UCX_", "MALLOC_",
       "GLIBC_TUNABLES"});
  std::vector<std::string> settings;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (std::ranges::any_of(kPrefixes, [&](auto prefix) { return variable.starts_with(prefix); })) {
      settings.emplace_back(variable);
    }
  }
  std::ranges::sort(settings);
  return settings;
}

}  // namespace

Contender makeMpiPeer() {
  return {.name = "mpi",
          .prepare = prepareMpi,
          .prepareAsync = prepareMpiAsync,
          .version = mpiVersion(),
          .settings = mpiSettings()};
}

}  // namespace bench
