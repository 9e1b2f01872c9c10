// The collectives that the preload stands in for.
#include "preload/errors.h"
#include "preload/exports.h"
#include "preload/routes.h"

namespace allfold::preload {
namespace {

// Each takes the arguments of MPI's function, or of its large-count form.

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

// The report needs only the sizes, and finds the datatypes in the place of the buffer.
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

[[gnu::always_inline]] inline Outcome serve(const MpiCall& call) {
  int status = MPI_SUCCESS;
  try {
    return call.function >= Function::alltoallw ? Outcome{Reason::collective}
           : call.pattern().folds               ? serveReduction(call)
                                                : serveExchange(call);
  } catch (const std::exception& error) {
    status = statusOf(error);
  }
  // Outside the catch block, since a handler may throw or jump.
  PMPI_Comm_call_errhandler(call.comm, status);
  return {.status = status};
}

template <auto kDescribe, auto kPassOn>
constexpr auto kRoute = [](auto... arguments) {
  const Timer timer;
  const MpiCall call = kDescribe(arguments...);
  const Outcome outcome = serve(call);
  const int status = outcome.passedOn == Reason::none ? outcome.status : kPassOn(arguments...);
  if (isReporting()) {
    timer.addCall(call, outcome.passedOn, status);
  }
  return status;
};

}  // namespace

#define ALLFOLD_ROUTE(name, arity, describe) \
  ALLFOLD_EXPORT(name, arity, kRoute<describe, PMPI_##name>)

#if MPI_VERSION >= 4  // One rank may use a large-count form where another does not.
#define ALLFOLD_COLLECTIVE(name, arity, describe) \
  ALLFOLD_ROUTE(name, arity, describe) ALLFOLD_ROUTE(name##_c, arity, describe)
#else
#define ALLFOLD_COLLECTIVE ALLFOLD_ROUTE
#endif

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_COLLECTIVE(Allreduce, 6, reduction<Function::allreduce>)
ALLFOLD_COLLECTIVE(Iallreduce, 7, iallreduce)
ALLFOLD_COLLECTIVE(Reduce, 7, reduce)
ALLFOLD_COLLECTIVE(Reduce_scatter, 6, reduceScatter)
ALLFOLD_COLLECTIVE(Reduce_scatter_block, 6, reduction<Function::reduceScatterBlock>)
ALLFOLD_COLLECTIVE(Bcast, 5, bcast)
ALLFOLD_COLLECTIVE(Allgather, 7, unrooted<Function::allgather>)
ALLFOLD_COLLECTIVE(Allgatherv, 8, allgatherv)
ALLFOLD_COLLECTIVE(Alltoall, 7, unrooted<Function::alltoall>)
ALLFOLD_COLLECTIVE(Alltoallv, 9, alltoallv)
ALLFOLD_COLLECTIVE(Gather, 8, rooted<Function::gather>)
ALLFOLD_COLLECTIVE(Gatherv, 9, gatherv)
ALLFOLD_COLLECTIVE(Scatter, 8, rooted<Function::scatter>)
ALLFOLD_COLLECTIVE(Scatterv, 9, scatterv)
ALLFOLD_COLLECTIVE(Alltoallw, 9, alltoallw)
ALLFOLD_COLLECTIVE(Scan, 6, reduction<Function::scan>)
ALLFOLD_COLLECTIVE(Exscan, 6, reduction<Function::exscan>)
ALLFOLD_ROUTE(Barrier, 1, barrier)
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
