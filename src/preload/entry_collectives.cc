// The entry points of MPI's collectives. Of the nonblocking ones, only MPI_Iallreduce is served.
// The others are counted for the report and passed on.
#include <tuple>
#include <utility>

#include "preload/errors.h"
#include "preload/exports.h"
#include "preload/routes.h"

namespace allfold::preload {
namespace {

// Each function below builds an MpiCall from the arguments of an MPI function, or of its
// large-count form.

template <Function kFunction>
MpiCall reduction(const void* in, void* out, MPI_Count count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm) {
  return {kFunction, comm, {in, datatype, count}, {out}, 0, op};
}

MpiCall iallreduce(const void* in, void* out, MPI_Count count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm, MPI_Request* request) {
  return {Function::iallreduce, comm, {in, datatype, count}, {out}, 0, op, request};
}

MpiCall reduce(const void* in, void* out, MPI_Count count, MPI_Datatype datatype, MPI_Op op,
               int root, MPI_Comm comm) {
  return {Function::reduce, comm, {in, datatype, count}, {out}, root, op};
}

MpiCall reduceScatter(const void* in, void* out, List counts, MPI_Datatype datatype, MPI_Op op,
                      MPI_Comm comm) {
  return {Function::reduceScatter, comm, {in, datatype, 0, counts}, {out}, 0, op};
}

MpiCall bcast(void* data, MPI_Count count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  return {Function::bcast, comm, {data, datatype, count}, {data, datatype, count}, root};
}

template <Function kFunction>
MpiCall rooted(const void* in, MPI_Count inCount, MPI_Datatype inType, void* out,
               MPI_Count outCount, MPI_Datatype outType, int root, MPI_Comm comm) {
  return {kFunction, comm, {in, inType, inCount}, {out, outType, outCount}, root};
}

template <Function kFunction>
MpiCall unrooted(const void* in, MPI_Count inCount, MPI_Datatype inType, void* out,
                 MPI_Count outCount, MPI_Datatype outType, MPI_Comm comm) {
  return rooted<kFunction>(in, inCount, inType, out, outCount, outType, 0, comm);
}

MpiCall allgatherv(const void* in, MPI_Count inCount, MPI_Datatype inType, void* out, List counts,
                   List starts, MPI_Datatype outType, MPI_Comm comm) {
  return {Function::allgatherv, comm, {in, inType, inCount}, {out, outType, 0, counts, starts}};
}

MpiCall gatherv(const void* in, MPI_Count inCount, MPI_Datatype inType, void* out, List counts,
                List starts, MPI_Datatype outType, int root, MPI_Comm comm) {
  return {Function::gatherv, comm, {in, inType, inCount}, {out, outType, 0, counts, starts}, root};
}

MpiCall scatterv(const void* in, List counts, List starts, MPI_Datatype inType, void* out,
                 MPI_Count outCount, MPI_Datatype outType, int root, MPI_Comm comm) {
  return {
      Function::scatterv, comm, {in, inType, 0, counts, starts}, {out, outType, outCount}, root};
}

MpiCall alltoallv(const void* in, List inCounts, List inStarts, MPI_Datatype inType, void* out,
                  List outCounts, List outStarts, MPI_Datatype outType, MPI_Comm comm) {
  return {Function::alltoallv,
          comm,
          {in, inType, 0, inCounts, inStarts},
          {out, outType, 0, outCounts, outStarts}};
}

// MPI_Alltoallw is only counted, and the report needs only its sizes. So the receive buffer's
// pointer holds the array of datatypes instead.
MpiCall alltoallw(const void* /*in*/, List /*inCounts*/, List /*inStarts*/,
                  const MPI_Datatype* /*inTypes*/, void* /*out*/, List outCounts,
                  List /*outStarts*/, const MPI_Datatype* outTypes, MPI_Comm comm) {
  return {Function::alltoallw,
          comm,
          {},
          {static_cast<const void*>(outTypes), MPI_DATATYPE_NULL, 0, outCounts}};
}

MpiCall barrier(MPI_Comm comm) {
  return {Function::barrier, comm};
}

// The report does not count the bytes of neighbourhood collectives.
template <Function kFunction>
constexpr auto kNeighbors = [](auto... /*arguments*/) { return MpiCall{kFunction, MPI_COMM_NULL}; };

[[gnu::always_inline]] inline Outcome serveCall(const MpiCall& call) {
  Outcome outcome{Reason::collective};
  if (call.function < Function::alltoallw) {
    const int status = statusOfAttempt(call.comm, [&] {
      outcome = call.pattern().folds ? serveReduction(call) : serveExchange(call);
    });
    if (status != MPI_SUCCESS) {
      return {.status = status};
    }
  }
  return outcome;
}

template <auto kDescribe>
constexpr auto kRoute = [](auto next, auto... arguments) {
  const Timer timer;
  const MpiCall call = kDescribe(arguments...);
  const Outcome outcome = serveCall(call);
  const int status = outcome.passedOn == Reason::none ? outcome.status : next(arguments...);
  if (isReporting()) {
    timer.addCall(call, CallForm::plain, outcome.passedOn, status);
  }
  return status;
};

/// Counts a nonblocking or persistent call, and passes it on. Its first kArity arguments are those
/// of the blocking call, and its last is the request.
template <auto kDescribe, size_t kArity, CallForm kForm>
constexpr auto kCount = [](auto next, auto... arguments) {
  const Timer timer;
  const int status = next(arguments...);
  if (isReporting()) {
    const std::tuple all(arguments...);
    MpiCall call = [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      return kDescribe(std::get<kIndices>(all)...);
    }(std::make_index_sequence<kArity>());
    call.request = std::get<sizeof...(arguments) - 1>(all);
    timer.addCall(call, kForm, Reason::collective, status);
  }
  return status;
};

}  // namespace

// A blocking call has n arguments, a nonblocking one n + 1, and a persistent one n + 2.
#define ALLFOLD_AFTER_1 2
#define ALLFOLD_AFTER_2 3
#define ALLFOLD_AFTER_5 6
#define ALLFOLD_AFTER_6 7
#define ALLFOLD_AFTER_7 8
#define ALLFOLD_AFTER_8 9
#define ALLFOLD_AFTER_9 10
#define ALLFOLD_AFTER_10 11
#define ALLFOLD_PASTE(a, b) a##b
#define ALLFOLD_AFTER(n) ALLFOLD_PASTE(ALLFOLD_AFTER_, n)

/// Expands `arity`, which ALLFOLD_EXPORT needs as a number.
#define ALLFOLD_ONE(name, arity, ...) ALLFOLD_EXPORT(name, arity, __VA_ARGS__)

#if MPI_VERSION >= 4  // One rank may use a large-count form where another does not.
#define ALLFOLD_BOTH(name, ...) ALLFOLD_ONE(name, __VA_ARGS__) ALLFOLD_ONE(name##_c, __VA_ARGS__)
#else
#define ALLFOLD_BOTH ALLFOLD_ONE
#endif

#define ALLFOLD_NONBLOCKING(define, name, arity, describe) \
  define(name, ALLFOLD_AFTER(arity), kCount<describe, arity, CallForm::nonblocking>)

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define ALLFOLD_PERSISTENT(define, name, arity, describe)  \
  define(name##_init, ALLFOLD_AFTER(ALLFOLD_AFTER(arity)), \
         kCount<describe, arity, CallForm::persistent>)
#else
#define ALLFOLD_PERSISTENT(define, name, arity, describe)
#endif

#define ALLFOLD_FORMS(define, name, nonblocking, arity, describe)                                 \
  define(name, arity, kRoute<describe>) ALLFOLD_NONBLOCKING(define, nonblocking, arity, describe) \
      ALLFOLD_PERSISTENT(define, name, arity, describe)

#define ALLFOLD_COLLECTIVE(...) ALLFOLD_FORMS(ALLFOLD_BOTH, __VA_ARGS__)

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_BOTH(Allreduce, 6, kRoute<reduction<Function::allreduce>>)
ALLFOLD_BOTH(Iallreduce, 7, kRoute<iallreduce>)
ALLFOLD_PERSISTENT(ALLFOLD_BOTH, Allreduce, 6, reduction<Function::allreduce>)
ALLFOLD_COLLECTIVE(Reduce, Ireduce, 7, reduce)
ALLFOLD_COLLECTIVE(Reduce_scatter, Ireduce_scatter, 6, reduceScatter)
ALLFOLD_COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, 6,
                   reduction<Function::reduceScatterBlock>)
ALLFOLD_COLLECTIVE(Bcast, Ibcast, 5, bcast)
ALLFOLD_COLLECTIVE(Allgather, Iallgather, 7, unrooted<Function::allgather>)
ALLFOLD_COLLECTIVE(Allgatherv, Iallgatherv, 8, allgatherv)
ALLFOLD_COLLECTIVE(Alltoall, Ialltoall, 7, unrooted<Function::alltoall>)
ALLFOLD_COLLECTIVE(Alltoallv, Ialltoallv, 9, alltoallv)
ALLFOLD_COLLECTIVE(Gather, Igather, 8, rooted<Function::gather>)
ALLFOLD_COLLECTIVE(Gatherv, Igatherv, 9, gatherv)
ALLFOLD_COLLECTIVE(Scatter, Iscatter, 8, rooted<Function::scatter>)
ALLFOLD_COLLECTIVE(Scatterv, Iscatterv, 9, scatterv)
ALLFOLD_COLLECTIVE(Alltoallw, Ialltoallw, 9, alltoallw)
ALLFOLD_COLLECTIVE(Scan, Iscan, 6, reduction<Function::scan>)
ALLFOLD_COLLECTIVE(Exscan, Iexscan, 6, reduction<Function::exscan>)
ALLFOLD_COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, 7,
                   kNeighbors<Function::neighborAllgather>)
ALLFOLD_COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, 8,
                   kNeighbors<Function::neighborAllgatherv>)
ALLFOLD_COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, 7, kNeighbors<Function::neighborAlltoall>)
ALLFOLD_COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, 9,
                   kNeighbors<Function::neighborAlltoallv>)
ALLFOLD_COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, 9,
                   kNeighbors<Function::neighborAlltoallw>)
ALLFOLD_FORMS(ALLFOLD_ONE, Barrier, Ibarrier, 1, barrier)
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
