// The Fortran routines that would otherwise go straight to PMPI: all of Open MPI's, and those of
// MPICH's mpi_f08 that have no buffer.
#include "preload/exports.h"
#include "preload/fortran.h"

namespace allfold::preload::fortran {
namespace {

template <auto kMpi>
constexpr auto kPlain = [](auto... arguments) { return callWith(kMpi, arguments...); };

template <typename... Rest>
int withRequests(int (*function)(int, MPI_Request*, Rest...), void* count, void* requests,
                 auto... rest) {
  return function(integerAt(count), Handles<MPI_Request>(requests, integerAt(count)),
                  convert<Rest>(rest)...);
}

template <auto kMpi>
constexpr auto kAll = [](auto... arguments) { return withRequests(kMpi, arguments...); };

// Fortran counts the requests from 1.

template <auto kMpi>
constexpr auto kAny = [](void* count, void* requests, void* index, auto... rest) {
  integerAt(index) = MPI_UNDEFINED;
  const int status = withRequests(kMpi, count, requests, index, rest...);
  integerAt(index) += integerAt(index) != MPI_UNDEFINED ? 1 : 0;
  return status;
};

template <auto kMpi>
constexpr auto kSome = [](void* count, void* requests, void* ended, void* indices, void* statuses) {
  integerAt(ended) = MPI_UNDEFINED;
  const int status = withRequests(kMpi, count, requests, ended, indices, statuses);
  for (int place = 0; place < integerAt(ended); ++place) {
    ++static_cast<MPI_Fint*>(indices)[place];
  }
  return status;
};

#ifdef OPEN_MPI
int alltoallw(void* in, void* inCounts, void* inStarts, void* inTypes, void* out, void* outCounts,
              void* outStarts, void* outTypes, void* handle) {
  MPI_Comm comm = convert<MPI_Comm>(handle);
  int inter = 0;
  int size = 0;
  PMPI_Comm_test_inter(comm, &inter);
  (inter != 0 ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
  const void* data = convert<void*>(in);
  return MPI_Alltoallw(data, convert<int*>(inCounts), convert<int*>(inStarts),
                       Handles<MPI_Datatype>(inTypes, data != MPI_IN_PLACE ? size : 0),
                       convert<void*>(out), convert<int*>(outCounts), convert<int*>(outStarts),
                       Handles<MPI_Datatype>(outTypes, size), comm);
}
#endif

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming): MPI fixes the names.
#define ALLFOLD_ROUTINE(symbol, arity, own)                                                 \
  extern "C" ALLFOLD_API void symbol(ALLFOLD_LIST_##arity(void*), void* error) {            \
    enter(#symbol, [](auto... all) { return own(all...); }, error, ALLFOLD_LIST_##arity()); \
  }

#ifdef OPEN_MPI
#define ALLFOLD_FORTRAN(name, arity, own) \
  ALLFOLD_ROUTINE(mpi_##name##_, arity, own) ALLFOLD_ROUTINE(mpi_##name##_f08_, arity, own)

ALLFOLD_FORTRAN(allreduce, 6, kPlain<MPI_Allreduce>)
ALLFOLD_FORTRAN(iallreduce, 7, kPlain<MPI_Iallreduce>)
ALLFOLD_FORTRAN(reduce, 7, kPlain<MPI_Reduce>)
ALLFOLD_FORTRAN(reduce_scatter, 6, kPlain<MPI_Reduce_scatter>)
ALLFOLD_FORTRAN(reduce_scatter_block, 6, kPlain<MPI_Reduce_scatter_block>)
ALLFOLD_FORTRAN(bcast, 5, kPlain<MPI_Bcast>)
ALLFOLD_FORTRAN(allgather, 7, kPlain<MPI_Allgather>)
ALLFOLD_FORTRAN(allgatherv, 8, kPlain<MPI_Allgatherv>)
ALLFOLD_FORTRAN(alltoall, 7, kPlain<MPI_Alltoall>)
ALLFOLD_FORTRAN(alltoallv, 9, kPlain<MPI_Alltoallv>)
ALLFOLD_FORTRAN(alltoallw, 9, alltoallw)
ALLFOLD_FORTRAN(gather, 8, kPlain<MPI_Gather>)
ALLFOLD_FORTRAN(gatherv, 9, kPlain<MPI_Gatherv>)
ALLFOLD_FORTRAN(scatter, 8, kPlain<MPI_Scatter>)
ALLFOLD_FORTRAN(scatterv, 9, kPlain<MPI_Scatterv>)
ALLFOLD_FORTRAN(scan, 6, kPlain<MPI_Scan>)
ALLFOLD_FORTRAN(exscan, 6, kPlain<MPI_Exscan>)
ALLFOLD_FORTRAN(comm_idup, 3, kPlain<MPI_Comm_idup>)
#if OMPI_MAJOR_VERSION >= 5
ALLFOLD_FORTRAN(comm_idup_with_info, 4, kPlain<MPI_Comm_idup_with_info>)
#endif

extern "C" ALLFOLD_API void mpi_finalize_(void* error) {
  enter("mpi_finalize_", [] { return MPI_Finalize(); }, error);
}
#else
#define ALLFOLD_FORTRAN(name, arity, own) ALLFOLD_ROUTINE(mpi_##name##_f08_, arity, own)
#endif

ALLFOLD_FORTRAN(barrier, 1, kPlain<MPI_Barrier>)
ALLFOLD_FORTRAN(comm_free, 1, kPlain<MPI_Comm_free>)
ALLFOLD_FORTRAN(comm_disconnect, 1, kPlain<MPI_Comm_disconnect>)
ALLFOLD_FORTRAN(wait, 2, kPlain<MPI_Wait>)
ALLFOLD_FORTRAN(waitall, 3, kAll<MPI_Waitall>)
ALLFOLD_FORTRAN(waitany, 4, kAny<MPI_Waitany>)
ALLFOLD_FORTRAN(waitsome, 5, kSome<MPI_Waitsome>)
ALLFOLD_FORTRAN(test, 3, kPlain<MPI_Test>)
ALLFOLD_FORTRAN(testall, 4, kAll<MPI_Testall>)
ALLFOLD_FORTRAN(testany, 5, kAny<MPI_Testany>)
ALLFOLD_FORTRAN(testsome, 5, kSome<MPI_Testsome>)
ALLFOLD_FORTRAN(request_get_status, 3, kPlain<MPI_Request_get_status>)
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
ALLFOLD_FORTRAN(session_init, 3, kPlain<MPI_Session_init>)
ALLFOLD_FORTRAN(session_finalize, 1, kPlain<MPI_Session_finalize>)
#endif

extern "C" ALLFOLD_API void mpi_finalize_f08_(void* error) {
  enter("mpi_finalize_f08_", [] { return MPI_Finalize(); }, error);
}
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

}  // namespace allfold::preload::fortran
