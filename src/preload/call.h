// A collective call as the program made it, and how it ended.
#pragma once

#include <mpi.h>

#include <array>
#include <string_view>

#include "call/pattern.h"

namespace allfold::preload {

using detail::Collective;

enum class Function : uint8_t {
  allreduce,
  iallreduce,
  reduce,
  reduceScatter,
  reduceScatterBlock,
  bcast,
  allgather,
  allgatherv,
  alltoall,
  alltoallv,
  gather,
  gatherv,
  scatter,
  scatterv,
  barrier,
  alltoallw,  // The functions from here on are only counted for the report, and MPI runs them.
  scan,
  exscan,
  neighborAllgather,
  neighborAllgatherv,
  neighborAlltoall,
  neighborAlltoallv,
  neighborAlltoallw,
};

struct FunctionRow {
  std::string_view name;
  Collective collective;
  bool varies = false;  // The function takes a count for each rank.
};

inline constexpr auto kFunctions = std::to_array<FunctionRow>({
    // In the order of Function.
    {"MPI_Allreduce", Collective::allreduce},
    {"MPI_Iallreduce", Collective::allreduce},
    {"MPI_Reduce", Collective::reduce},
    {"MPI_Reduce_scatter", Collective::reduceScatter, true},
    {"MPI_Reduce_scatter_block", Collective::reduceScatter},
    {"MPI_Bcast", Collective::broadcast},
    {"MPI_Allgather", Collective::allgather},
    {"MPI_Allgatherv", Collective::allgather, true},
    {"MPI_Alltoall", Collective::alltoall},
    {"MPI_Alltoallv", Collective::alltoallv, true},
    {"MPI_Gather", Collective::gather},
    {"MPI_Gatherv", Collective::gather, true},
    {"MPI_Scatter", Collective::scatter},
    {"MPI_Scatterv", Collective::scatter, true},
    {"MPI_Barrier", Collective::barrier},
    {"MPI_Alltoallw", Collective::alltoallv, true},
    {"MPI_Scan", Collective::allreduce},
    {"MPI_Exscan", Collective::allreduce},
    {"MPI_Neighbor_allgather", Collective::allgather},
    {"MPI_Neighbor_allgatherv", Collective::allgather, true},
    {"MPI_Neighbor_alltoall", Collective::alltoall},
    {"MPI_Neighbor_alltoallv", Collective::alltoallv, true},
    {"MPI_Neighbor_alltoallw", Collective::alltoallv, true},
});
static_assert(kFunctions.size() == static_cast<size_t>(Function::neighborAlltoallw) + 1);

/// Counts or displacements, which MPI 4's large-count forms give in 64 bits.
class List {
 public:
  List() = default;
  template <std::signed_integral T>
    requires(sizeof(T) == sizeof(int) || sizeof(T) == sizeof(MPI_Count))
  List(const T* values) : values_(values), wide_(sizeof(T) > sizeof(int)) {}

  bool isNull() const { return values_ == nullptr; }

  MPI_Count operator[](size_t index) const {
    return wide_ ? static_cast<const MPI_Count*>(values_)[index]
                 : static_cast<const int*>(values_)[index];
  }

 private:
  const void* values_ = nullptr;
  bool wide_ = false;
};

/// One buffer's arguments. Those that MPI reads only at the root may hold anything on other ranks.
struct MpiBuffer {
  const void* data = nullptr;
  MPI_Datatype datatype = MPI_DATATYPE_NULL;
  MPI_Count count = 0;
  List counts{};
  List starts{};
};

/// A reduction has its count and datatype in `send`.
struct MpiCall {
  Function function;
  MPI_Comm comm;
  MpiBuffer send{};
  MpiBuffer receive{};
  int root = 0;
  MPI_Op op = MPI_OP_NULL;
  MPI_Request* request = nullptr;

  const FunctionRow& row() const { return kFunctions[static_cast<size_t>(function)]; }
  const detail::Pattern& pattern() const { return detail::patternOf(row().collective); }
};

/// Why a call is passed on to MPI. `none` means that allfold takes the call.
enum class Reason : uint8_t {
  none,
  collective,
  singleRank,
  intercommunicator,
  tooManyRanks,
  unseen,
  network,
  operation,
  userOperation,
  derivedType,
  gpu,
  refused,
  tooLarge,
};

struct Outcome {
  Reason passedOn = Reason::none;
  // The result of a call that allfold took. The error handler has already seen any error.
  int status = MPI_SUCCESS;
};

}  // namespace allfold::preload
