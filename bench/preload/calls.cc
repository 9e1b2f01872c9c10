#include "calls.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

namespace bench {
namespace {

using enum Collective;

constexpr auto kFunctions = std::to_array<Function>({
    {"Allreduce", allreduce},
    {"Iallreduce", allreduce, Function::nonblocking},
    {"Allreduce_maxloc", allreduce, Function::maxloc},
    {"Allreduce_user", allreduce, Function::userOperation},
    {"Reduce", reduce},
    {"Reduce_scatter", reduceScatter, Function::variable},
    {"Reduce_scatter_block", reduceScatter},
    {"Bcast", broadcast},
    {"Allgather", allgather},
    {"Allgatherv", allgather, Function::variable},
    {"Alltoall", alltoall},
    {"Alltoallv", alltoall, Function::variable},
    {"Alltoallv_one_long", alltoall, Function::oneLongBlock},
    {"Gather", gather},
    {"Gatherv", gather, Function::variable},
    {"Gatherv_one_long", gather, Function::oneLongBlock},
    {"Scatter", scatter},
    {"Scatterv", scatter, Function::variable},
    {"Barrier", barrier},
});

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void addFloats(void* in, void* inOut, int* count, MPI_Datatype* /*datatype*/) {
  const std::span sums(static_cast<float*>(inOut), static_cast<size_t>(*count));
  std::ranges::transform(sums, std::span(static_cast<float*>(in), sums.size()), sums.begin(),
                         std::plus());
}

Workload workloadOf(const Function& function, size_t bytes) {
  Workload workload{{allfold::DataType::float32, allfold::Op::sum}, 0, function.collective};
  MPI_Comm_rank(MPI_COMM_WORLD, &workload.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &workload.ranks);
  const size_t unit = workload.hasBlocks() ? static_cast<size_t>(workload.ranks) : 1;
  const size_t size = function.form == Function::maxloc ? 2 * sizeof(double) : sizeof(float);
  workload.count = function.collective == barrier ? 0 : std::max(bytes / size / unit, 1UL) * unit;
  workload.oneLongBlock = function.form == Function::oneLongBlock;
  workload.variable = function.form == Function::variable || workload.oneLongBlock;
  return workload;
}

}  // namespace

void* findInMpi(const char* symbol) {
  Dl_info mpi{};
  dladdr(dlsym(RTLD_DEFAULT, "PMPI_Type_size"), &mpi);  // The preload does not define this one.
  return dlsym(dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

std::span<const Function> functions() {
  return kFunctions;
}

// In place, MPI's alltoall would take a slow path, and its reduce-scatter move the result.
MpiCall::MpiCall(const Function& function, size_t bytes, bool inPlace)
    : function_(function),
      workload_(workloadOf(function, bytes)),
      inPlace_(function.collective == broadcast || (inPlace && function.collective != alltoall &&
                                                    function.collective != reduceScatter)),
      original_(workload_.bytes()) {
  workload_.fill(original_.data(), workload_.rank);
  if (function.form == Function::maxloc) {
    const std::vector<Located> own = locatedOf(workload_.rank);
    const std::span<const std::byte> asBytes = std::as_bytes(std::span(own));
    original_.assign(asBytes.begin(), asBytes.end());
    datatype_ = MPI_DOUBLE_INT;
    op_ = MPI_MAXLOC;
  } else if (function.form == Function::userOperation) {
    MPI_Op_create(addFloats, 1, &op_);
  }
  given_ = input_ = original_;
  output_.resize(inPlace_ ? 0 : input_.size());
  result_ = inPlace_ ? input_.data() : output_.data();
  for (int rank = 0; rank < workload_.ranks; ++rank) {
    counts_.push_back(static_cast<int>(workload_.block(rank).count));
    starts_.push_back(static_cast<int>(workload_.block(rank).offset));
  }
  if (function.collective == allgather || function.collective == gather) {
    const allfold::Slice own = workload_.block(workload_.rank);
    given_ = given_.subspan(own.offset * sizeof(float), own.count * sizeof(float));
  } else if (!reduces() && function.collective != alltoall && workload_.rank != 0) {
    given_ = given_.first(0);
  }
}

MpiCall::~MpiCall() {
  if (function_.form == Function::userOperation) {
    MPI_Op_free(&op_);
  }
}

void MpiCall::rewriteInput() {
  std::copy_n(original_.begin() + (given_.data() - input_.data()), given_.size(), given_.begin());
}

void MpiCall::run(Side side, MPI_Comm comm) {
  reduces() ? reduce(side, comm) : exchange(side, comm);
}

void MpiCall::reduce(Side side, MPI_Comm comm) {
  const bool gets = function_.collective != Collective::reduce || workload_.rank == 0;
  const void* in = inPlace_ && gets ? MPI_IN_PLACE : input_.data();
  const auto count = static_cast<int>(workload_.count);
  // NOLINTNEXTLINE(misc-const-correctness): MPI writes there.
  std::byte* own = result_ + starts_[static_cast<size_t>(workload_.rank)] * sizeof(float);
  if (function_.form == Function::nonblocking) {
    MPI_Request request = MPI_REQUEST_NULL;
    ON(side, Iallreduce)(in, result_, count, datatype_, op_, comm, &request);
    ON(side, Wait)(&request, MPI_STATUS_IGNORE);
  } else if (function_.collective == allreduce) {
    ON(side, Allreduce)(in, result_, count, datatype_, op_, comm);
  } else if (function_.collective == Collective::reduce) {
    ON(side, Reduce)(in, gets ? result_ : nullptr, count, datatype_, op_, 0, comm);
  } else if (workload_.variable) {
    ON(side, Reduce_scatter)(in, own, counts_.data(), datatype_, op_, comm);
  } else {
    ON(side, Reduce_scatter_block)(in, own, counts_[0], datatype_, op_, comm);
  }
}

void MpiCall::exchange(Side side, MPI_Comm comm) {
  const auto rank = static_cast<size_t>(workload_.rank);
  const int count = counts_[rank];
  const int* counts = counts_.data();
  const int* starts = starts_.data();
  const bool omitsOwn = inPlace_ && (rank == 0 || function_.collective == allgather);
  const void* in = omitsOwn ? MPI_IN_PLACE : given_.data();
  // NOLINTNEXTLINE(misc-const-correctness): MPI writes there.
  void* own = omitsOwn ? MPI_IN_PLACE : result_ + starts[rank] * sizeof(float);
  MPI_Datatype type = datatype_;
  const bool varies = workload_.variable;
  switch (function_.collective) {
    case broadcast:
      ON(side, Bcast)(result_, static_cast<int>(workload_.count), type, 0, comm);
      break;
    case allgather:
      varies ? ON(side, Allgatherv)(in, count, type, result_, counts, starts, type, comm)
             : ON(side, Allgather)(in, count, type, result_, count, type, comm);
      break;
    case alltoall:
      varies ? ON(side, Alltoallv)(in, counts, starts, type, result_, counts, starts, type, comm)
             : ON(side, Alltoall)(in, count, type, result_, count, type, comm);
      break;
    case gather:
      varies ? ON(side, Gatherv)(in, count, type, result_, counts, starts, type, 0, comm)
             : ON(side, Gather)(in, count, type, result_, count, type, 0, comm);
      break;
    case scatter:
      varies ? ON(side, Scatterv)(input_.data(), counts, starts, type, own, count, type, 0, comm)
             : ON(side, Scatter)(input_.data(), count, type, own, count, type, 0, comm);
      break;
    default:
      ON(side, Barrier)(comm);
  }
}

// The preload promises the bits of a predefined operation alone.
bool MpiCall::isRight(Side side, MPI_Comm comm) {
  std::ranges::fill(input_, std::byte{0xff});
  std::ranges::fill(output_, std::byte{0xff});
  rewriteInput();
  run(side, comm);
  const bool exact = side == Side::preload && function_.form != Function::userOperation;
  return function_.form == Function::maxloc
             ? hasMaxima()
             : workload_.countWrong(result_, workload_.ranks,
                                    exact ? Promise::oneOrder : Promise::anyOrder) == 0;
}

std::vector<MpiCall::Located> MpiCall::locatedOf(int rank) const {
  std::vector<float> values(workload_.count);
  workload_.fill(values.data(), rank);
  std::vector<Located> located(values.size());
  std::ranges::transform(values, located.begin(),
                         [&](float value) { return Located{value, rank}; });
  return located;
}

bool MpiCall::hasMaxima() const {
  std::vector<Located> best = locatedOf(0);
  for (int rank = 1; rank < workload_.ranks; ++rank) {
    std::ranges::transform(best, locatedOf(rank), best.begin(),
                           [](Located a, Located b) { return b.value > a.value ? b : a; });
  }
  return std::equal(best.begin(), best.end(), reinterpret_cast<const Located*>(result_));
}

}  // namespace bench
