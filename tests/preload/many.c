/* Keeps 40 communicators, and makes large calls on each. */
#include <mpi.h>

enum { kComms = 40, kCount = 100000 };
static int values[kCount];

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int size = 0;
  int wrong = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int index = 0; index < kComms; ++index) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    values[kCount - 1] = index;
    MPI_Allreduce(MPI_IN_PLACE, values, kCount, MPI_INT, MPI_SUM, comm);
    wrong += values[kCount - 1] != index * size;
  }
  MPI_Finalize();
  return wrong;
}
