#include "preload/spy.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

namespace allfold::test {

constinit thread_local int passedOn = 0;
MPI_Op currentOperation{};

// A library's handle finds its own symbols, and then those of its dependencies.
void* findBehindPreload(const char* symbol) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(findBehindPreload), &self);
  return dlsym(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

namespace {

template <typename Function>
Function* inMpi(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool isProgramsOwn(MPI_Op op) {
  const std::array known{MPI_SUM,    MPI_PROD,   MPI_MAX,     MPI_MIN,         MPI_LAND,
                         MPI_LOR,    MPI_LXOR,   MPI_BAND,    MPI_BOR,         MPI_BXOR,
                         MPI_MAXLOC, MPI_MINLOC, MPI_OP_NULL, currentOperation};
  return std::ranges::find(known, op) != known.end();
}

}  // namespace
}  // namespace allfold::test

namespace test = allfold::test;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-*): MPI fixes the names.
#define ALLFOLD_COUNT(name, counts, parameters, ...)        \
  int PMPI_##name parameters {                              \
    test::passedOn += (counts) ? 1 : 0;                     \
    return test::inMpi(PMPI_##name, __func__)(__VA_ARGS__); \
  }

// Across hosts, the preload has MPI's algorithms run with operations of its own, and gathers
// floats.
ALLFOLD_COUNT(Allreduce, test::isProgramsOwn(op),
              (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
              in, out, count, type, op, comm)
ALLFOLD_COUNT(Iallreduce, test::isProgramsOwn(op),
              (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
               MPI_Request* request),
              in, out, count, type, op, comm, request)
ALLFOLD_COUNT(Reduce, test::isProgramsOwn(op),
              (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root,
               MPI_Comm comm),
              in, out, count, type, op, root, comm)
ALLFOLD_COUNT(Reduce_scatter_block, true,
              (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
              in, out, count, type, op, comm)
ALLFOLD_COUNT(Reduce_scatter, true,
              (const void* in, void* out, const int* counts, MPI_Datatype type, MPI_Op op,
               MPI_Comm comm),
              in, out, counts, type, op, comm)
ALLFOLD_COUNT(Barrier, true, (MPI_Comm comm), comm)
ALLFOLD_COUNT(Bcast, true, (void* data, int count, MPI_Datatype type, int root, MPI_Comm comm),
              data, count, type, root, comm)
ALLFOLD_COUNT(Allgather, true,
              (const void* in, int inCount, MPI_Datatype inType, void* out, int outCount,
               MPI_Datatype outType, MPI_Comm comm),
              in, inCount, inType, out, outCount, outType, comm)
ALLFOLD_COUNT(Alltoall, true,
              (const void* in, int inCount, MPI_Datatype inType, void* out, int outCount,
               MPI_Datatype outType, MPI_Comm comm),
              in, inCount, inType, out, outCount, outType, comm)
ALLFOLD_COUNT(Gather, inType != MPI_FLOAT,
              (const void* in, int inCount, MPI_Datatype inType, void* out, int outCount,
               MPI_Datatype outType, int root, MPI_Comm comm),
              in, inCount, inType, out, outCount, outType, root, comm)
ALLFOLD_COUNT(Scatter, true,
              (const void* in, int inCount, MPI_Datatype inType, void* out, int outCount,
               MPI_Datatype outType, int root, MPI_Comm comm),
              in, inCount, inType, out, outCount, outType, root, comm)
ALLFOLD_COUNT(Allgatherv, true,
              (const void* in, int inCount, MPI_Datatype inType, void* out, const int* counts,
               const int* starts, MPI_Datatype outType, MPI_Comm comm),
              in, inCount, inType, out, counts, starts, outType, comm)
ALLFOLD_COUNT(Gatherv, true,
              (const void* in, int inCount, MPI_Datatype inType, void* out, const int* counts,
               const int* starts, MPI_Datatype outType, int root, MPI_Comm comm),
              in, inCount, inType, out, counts, starts, outType, root, comm)
ALLFOLD_COUNT(Scatterv, true,
              (const void* in, const int* counts, const int* starts, MPI_Datatype inType, void* out,
               int outCount, MPI_Datatype outType, int root, MPI_Comm comm),
              in, counts, starts, inType, out, outCount, outType, root, comm)
ALLFOLD_COUNT(Alltoallv, true,
              (const void* in, const int* inCounts, const int* inStarts, MPI_Datatype inType,
               void* out, const int* outCounts, const int* outStarts, MPI_Datatype outType,
               MPI_Comm comm),
              in, inCounts, inStarts, inType, out, outCounts, outStarts, outType, comm)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-*)
