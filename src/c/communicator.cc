// Communicators, and their collectives.
#include <allfold/exact.h>
#include <allfold/mpi.h>

#include <utility>

#include "c/calls.h"
#include "comm/adapter.h"

namespace allfold::c {
namespace {

using detail::Adapter;
using detail::Collective;

// The communicator is made even if `comm` is null, because the other ranks are waiting for this
// one.
template <typename Make>
allfold_status create(allfold_comm* comm, Make make) {
  allfold_comm made = nullptr;
  const allfold_status status = guarded([&] {
    Communicator communicator = make();
    required(comm, "the place for the communicator");
    made = new allfold_communicator{std::move(communicator)};
  });
  if (comm != nullptr) {
    *comm = made;
  }
  return status;
}

template <typename T, typename Compute>
allfold_status answer(allfold_comm comm, T* result, Compute compute) {
  return guarded([&] {
    const T value = compute(communicatorOf(comm));
    required(result, "the place for the result") = value;
  });
}

allfold_status run(allfold_comm comm, Collective collective, const void* in, void* out,
                   size_t count, allfold_type type, allfold_op op, int root = 0) {
  return guarded([&] {
    detail::Arguments arguments{collective, in, out, count};
    arguments.root = root;
    chooseReduction(arguments, type, op);
    Adapter::run(communicatorOf(comm), arguments);
  });
}

allfold_status runWithCounts(allfold_comm comm, Collective collective, const void* in, void* out,
                             const size_t* inCounts, const size_t* outCounts, allfold_type type,
                             allfold_op op, int root = 0) {
  return guarded([&] {
    Communicator& communicator = communicatorOf(comm);
    const auto list = [&](const size_t* counts) {
      return std::span(counts, counts != nullptr ? static_cast<size_t>(communicator.size()) : 0);
    };
    detail::Arguments arguments{collective, in, out};
    arguments.root = root;
    chooseReduction(arguments, type, op);
    const detail::Counts counts{list(inCounts), list(outCounts)};
    arguments.counts = &counts;
    Adapter::run(communicator, arguments);
  });
}

}  // namespace
}  // namespace allfold::c

using namespace allfold;
using namespace allfold::c;

// NOLINTBEGIN(readability-identifier-naming): C names.
allfold_status allfold_comm_from_mpi(MPI_Comm mpi_comm, allfold_comm* comm) {
  return create(comm, [&] { return fromMpi(mpi_comm); });
}

allfold_status allfold_comm_split(allfold_comm parent, int color, int key, allfold_comm* comm) {
  return create(comm, [&] { return communicatorOf(parent).split(color, key); });
}

allfold_status allfold_comm_free(allfold_comm* comm) {
  return guarded([&] { delete std::exchange(required(comm, "the handle's address"), nullptr); });
}

allfold_status allfold_comm_abort(allfold_comm comm) {
  return guarded([&] { communicatorOf(comm).abort(); });
}

allfold_status allfold_comm_rank(allfold_comm comm, int* rank) {
  return answer(comm, rank, [](const Communicator& own) { return own.rank(); });
}

allfold_status allfold_comm_size(allfold_comm comm, int* size) {
  return answer(comm, size, [](const Communicator& own) { return own.size(); });
}

allfold_status allfold_allreduce(allfold_comm comm, const void* in, void* out, size_t count,
                                 allfold_type type, allfold_op op) {
  return run(comm, Collective::allreduce, in, out, count, type, op);
}

allfold_status allfold_reduce(allfold_comm comm, const void* in, void* out, size_t count,
                              allfold_type type, allfold_op op, int root) {
  return run(comm, Collective::reduce, in, out, count, type, op, root);
}

allfold_status allfold_reduce_scatter(allfold_comm comm, const void* in, void* out, size_t count,
                                      allfold_type type, allfold_op op) {
  return run(comm, Collective::reduceScatter, in, out, count, type, op);
}

allfold_status allfold_broadcast(allfold_comm comm, void* data, size_t count, allfold_type type,
                                 int root) {
  return run(comm, Collective::broadcast, data, data, count, type, ALLFOLD_SUM, root);
}

allfold_status allfold_allgather(allfold_comm comm, const void* in, void* out, size_t count,
                                 allfold_type type) {
  return run(comm, Collective::allgather, in, out, count, type, ALLFOLD_SUM);
}

allfold_status allfold_gather(allfold_comm comm, const void* in, void* out, size_t count,
                              allfold_type type, int root) {
  return run(comm, Collective::gather, in, out, count, type, ALLFOLD_SUM, root);
}

allfold_status allfold_scatter(allfold_comm comm, const void* in, void* out, size_t count,
                               allfold_type type, int root) {
  return run(comm, Collective::scatter, in, out, count, type, ALLFOLD_SUM, root);
}

allfold_status allfold_alltoall(allfold_comm comm, const void* in, void* out, size_t count,
                                allfold_type type) {
  return run(comm, Collective::alltoall, in, out, count, type, ALLFOLD_SUM);
}

allfold_status allfold_barrier(allfold_comm comm) {
  return guarded([&] { communicatorOf(comm).barrier(); });
}

allfold_status allfold_reduce_scatterv(allfold_comm comm, const void* in, void* out,
                                       const size_t* counts, allfold_type type, allfold_op op) {
  return runWithCounts(comm, Collective::reduceScatter, in, out, counts, nullptr, type, op);
}

allfold_status allfold_allgatherv(allfold_comm comm, const void* in, void* out,
                                  const size_t* counts, allfold_type type) {
  return runWithCounts(comm, Collective::allgather, in, out, nullptr, counts, type, ALLFOLD_SUM);
}

allfold_status allfold_gatherv(allfold_comm comm, const void* in, void* out, const size_t* counts,
                               allfold_type type, int root) {
  return runWithCounts(comm, Collective::gather, in, out, nullptr, counts, type, ALLFOLD_SUM, root);
}

allfold_status allfold_scatterv(allfold_comm comm, const void* in, void* out, const size_t* counts,
                                allfold_type type, int root) {
  return runWithCounts(comm, Collective::scatter, in, out, counts, nullptr, type, ALLFOLD_SUM,
                       root);
}

allfold_status allfold_alltoallv(allfold_comm comm, const void* in, void* out,
                                 const size_t* send_counts, const size_t* receive_counts,
                                 allfold_type type) {
  return runWithCounts(comm, Collective::alltoallv, in, out, send_counts, receive_counts, type,
                       ALLFOLD_SUM);
}

allfold_status allfold_exact_sum(allfold_comm comm, const double* x, size_t count, double* sum) {
  return answer(comm, sum, [&](Communicator& own) { return exactSum(own, x, count); });
}

allfold_status allfold_exact_sum_float(allfold_comm comm, const float* x, size_t count,
                                       float* sum) {
  return answer(comm, sum, [&](Communicator& own) { return exactSum(own, x, count); });
}

allfold_status allfold_exact_dot(allfold_comm comm, const double* x, const double* y, size_t count,
                                 double* dot) {
  return answer(comm, dot, [&](Communicator& own) { return exactDot(own, x, y, count); });
}

allfold_status allfold_exact_dot_float(allfold_comm comm, const float* x, const float* y,
                                       size_t count, float* dot) {
  return answer(comm, dot, [&](Communicator& own) { return exactDot(own, x, y, count); });
}
// NOLINTEND(readability-identifier-naming)
