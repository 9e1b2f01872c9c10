/* A profiling tool, which defines MPI_ functions over their PMPI_ twins. */
#include <mpi.h>
#include <stdio.h>

/* In one write, since MPICH turns buffering off and the ranks share their output. */
static void report(const char* function) {
  printf("the tool saw %s\n", function);
}

int MPI_Init(int* argc, char*** argv) {
  report(__func__);
  return PMPI_Init(argc, argv);
}

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  report(__func__);
  return PMPI_Wait(request, status);
}

int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  report(__func__);
  return PMPI_Bcast(buffer, count, datatype, root, comm);
}

int MPI_Finalize(void) {
  report(__func__);
  return PMPI_Finalize();
}
