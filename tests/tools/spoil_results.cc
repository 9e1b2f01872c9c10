// Preloaded into allfold-bench, it corrupts what MPI sends for allfold. The check must notice.
#include <mpi.h>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  if (count > 4000) {  // Only the data under test is this long.
    static_cast<char*>(const_cast<void*>(buf))[count / 2] ^= 1;
  }
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
