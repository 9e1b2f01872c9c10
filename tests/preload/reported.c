/* Makes a known number of calls, of which some are passed on. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc > 1 && strcmp(argv[1], "late") == 0) { /* Rank 0 waits in two calls; one is passed on. */
    int rank = 0;
    int received[2];
    MPI_Request exchange = MPI_REQUEST_NULL;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(MPI_IN_PLACE, &argc, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    sleep((unsigned)rank);
    MPI_Ialltoall((int[]){1, 2}, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD, &exchange);
    MPI_Wait(&exchange, MPI_STATUS_IGNORE);
    sleep((unsigned)rank);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
  }
  if (argc > 1) { /* The ranks never meet. */
    MPI_Barrier(MPI_COMM_SELF);
    return MPI_Finalize();
  }
  double values[10] = {1};
  long double wide = 1;
  for (int call = 0; call < 3; ++call) {
    MPI_Allreduce(MPI_IN_PLACE, values, 10, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, values, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Bcast(values, 5, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_SELF);
  MPI_Scan(MPI_IN_PLACE, values + 1, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  printf("result %g\n", values[0]);
  MPI_Finalize();
  return 0;
}
