/* allfold from C: a sum, a reducer of the program's own, and an exact sum. */
#include <allfold/c.h>

#include <stdio.h>

typedef struct {
  double least;
  double most;
} Range;

static void widen(void* left, const void* right, size_t count, void* context) {
  Range* ranges = left;
  const Range* others = right;
  (void)context;
  for (size_t i = 0; i < count; ++i) {
    ranges[i].least = others[i].least < ranges[i].least ? others[i].least : ranges[i].least;
    ranges[i].most = others[i].most > ranges[i].most ? others[i].most : ranges[i].most;
  }
}

static void check(allfold_status status) {
  if (status != ALLFOLD_SUCCESS) {
    fputs(allfold_error_message(), stderr);
    fputc('\n', stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  allfold_comm comm = NULL;
  int rank = 0;
  check(allfold_comm_from_mpi(MPI_COMM_WORLD, &comm));
  check(allfold_comm_rank(comm, &rank));

  float sum = (float)rank + 1;
  check(allfold_allreduce(comm, &sum, &sum, 1, ALLFOLD_FLOAT32, ALLFOLD_SUM));

  allfold_op widest = 0;
  Range range = {rank, rank};
  check(allfold_register_reducer("range", sizeof(Range), 1, widen, NULL, &widest));
  check(allfold_allreduce(comm, &range, &range, 1, ALLFOLD_CUSTOM, widest));

  /* Added in this order, each rank's terms would give 0. */
  const double terms[] = {1e30, 1, -1e30};
  double exact = 0;
  check(allfold_exact_sum(comm, terms, 3, &exact));

  if (rank == 0) {
    printf("sum %g, range %g to %g, exact sum %g\n", sum, range.least, range.most, exact);
  }
  check(allfold_comm_free(&comm));
  MPI_Finalize();
  return 0;
}
