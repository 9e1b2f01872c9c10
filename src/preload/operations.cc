#include "preload/operations.h"

#include <allfold/reduce.h>

#include <atomic>
#include <mutex>

#include "mpi/status.h"
#include "preload/errors.h"

namespace allfold::preload {
namespace {

constexpr size_t kOps = std::tuple_size_v<std::remove_cvref_t<decltype(predefinedOps())>>;

// The operations that withOwnKernels() has made. They are never freed, since a nonblocking call may
// be using one.
std::array<std::atomic<MPI_Op>, kOps> ownOps{};
std::mutex ownOpsMutex;

void apply(const PredefinedOp& op, const void* in, void* inOut, int count, MPI_Datatype datatype) {
  int status = MPI_ERR_TYPE;
  try {
    if (const std::optional<Reduction> reduction = op.on(describe(datatype))) {
      fold(inOut, std::array<const void*, 2>{in, inOut}, static_cast<size_t>(count), *reduction);
      return;
    }
  } catch (const std::exception& error) {
    status = statusOf(error);
  }
  PMPI_Comm_call_errhandler(MPI_COMM_WORLD, status);  // A user function cannot return an error.
}

template <size_t... kIndices>
std::array<MPI_User_function*, kOps> functions(std::index_sequence<kIndices...> /*indices*/) {
  // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
  return {[](void* in, void* inOut, int* count, MPI_Datatype* datatype) {
    apply(predefinedOps()[kIndices], in, inOut, *count, *datatype);
  }...};
}

}  // namespace

bool hasOneResultInAnyOrder(const Reduction& reduction, int ranks) {
  return ranks == 2 || (reduction.op() != Op::sum && reduction.op() != Op::product) ||
         reduction.type() <= DataType::uint64;
}

MPI_Op withOwnKernels(MPI_Op op) {
  const auto index = static_cast<size_t>(findPredefinedOp(op) - predefinedOps().data());
  // Acquire and release: whoever has the handle sees what MPI made for it.
  MPI_Op own = ownOps[index].load(std::memory_order_acquire);
  if (own == MPI_Op{}) {
    const std::scoped_lock lock(ownOpsMutex);
    own = ownOps[index].load(std::memory_order_acquire);
    if (own == MPI_Op{}) {
      detail::checkMpi(PMPI_Op_create(functions(std::make_index_sequence<kOps>())[index], 1, &own),
                       "MPI_Op_create");
      ownOps[index].store(own, std::memory_order_release);
    }
  }
  return own;
}

void forgetOwnKernels() {
  std::ranges::fill(ownOps, MPI_Op{});
}

}  // namespace allfold::preload
