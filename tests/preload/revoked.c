/* One rank revokes a communicator while the others are in a call on it. Needs Open MPI 5's ULFM. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

#ifdef OMPI_HAVE_MPI_EXT_FTMPI
enum { kLarge = 2 << 20 };
static int values[kLarge];

static int isRevokedIn(int earlierCount, int count, int nonblocking) {
  int rank = 0;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Allreduce(MPI_IN_PLACE, values, earlierCount, MPI_INT, MPI_SUM, comm);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    usleep(100000);
    MPIX_Comm_revoke(comm);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Request request = MPI_REQUEST_NULL;
  int status = nonblocking
                   ? MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm, &request)
                   : MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm);
  if (nonblocking && status == MPI_SUCCESS) {
    status = MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  if (rank != 0) {
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Error_class(status, &status);
  if (status != MPIX_ERR_REVOKED) {
    printf("rank %d got class %d for %d after %d\n", rank, status, count, earlierCount);
  }
  MPI_Comm_free(&comm);
  return status == MPIX_ERR_REVOKED;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int right = isRevokedIn(1, 1, 0);
  right &= isRevokedIn(kLarge, 1, 0);
  right &= isRevokedIn(kLarge, kLarge, 0);
  right &= isRevokedIn(kLarge, kLarge, 1);
  MPI_Finalize();
  return !right;
}
#else
int main(void) {
  puts("skipped: this MPI has no ULFM");
  return 0;
}
#endif
