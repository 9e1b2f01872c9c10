/* Makes a known number of calls, of which some are passed on. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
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
