/* The C API, on three ranks. */
#include <allfold/c.h>

#include <stdint.h>
#include <stdio.h>
#include <string.h>

static int rank = 0;
static int failures = 0;

static void expect(int condition, int line) {
  if (!condition) {
    printf("line %d fails on rank %d; last error: %s\n", line, rank, allfold_error_message());
    ++failures;
  }
}

#define EXPECT(condition) expect(condition, __LINE__)
#define SUCCEEDS(call) EXPECT((call) == ALLFOLD_SUCCESS)
#define FAILS(call, status, words) \
  EXPECT((call) == ALLFOLD_ERROR_##status && strstr(allfold_error_message(), words) != NULL)
#define HOLDS(array, ...) \
  EXPECT(memcmp(array, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})) == 0)

static void testEqualBlocks(allfold_comm comm) {
  const int in[] = {10 * rank, 10 * rank + 1, 10 * rank + 2};
  int out[3] = {0};
  SUCCEEDS(allfold_allreduce(comm, in, out, 3, ALLFOLD_INT32, ALLFOLD_AVG));
  HOLDS(out, 10, 11, 12);
  SUCCEEDS(allfold_reduce(comm, in, rank == 1 ? out : NULL, 2, ALLFOLD_INT32, ALLFOLD_MAX, 1));
  HOLDS(out, rank == 1 ? 20 : 10, rank == 1 ? 21 : 11, 12);
  SUCCEEDS(allfold_broadcast(comm, out, 3, ALLFOLD_INT32, 1));
  HOLDS(out, 20, 21, 12);
  SUCCEEDS(allfold_reduce_scatter(comm, in, out, 1, ALLFOLD_INT32, ALLFOLD_SUM));
  HOLDS(out, 30 + 3 * rank);
  SUCCEEDS(allfold_allgather(comm, in, out, 1, ALLFOLD_INT32));
  HOLDS(out, 0, 10, 20);
  SUCCEEDS(allfold_gather(comm, in + 1, out, 1, ALLFOLD_INT32, 2));
  HOLDS(out, rank / 2, 10 + rank / 2, 20 + rank / 2);
  SUCCEEDS(allfold_scatter(comm, rank == 1 ? in : NULL, out, 1, ALLFOLD_INT32, 1));
  HOLDS(out, 10 + rank);
  SUCCEEDS(allfold_alltoall(comm, in, out, 1, ALLFOLD_INT32));
  HOLDS(out, rank, 10 + rank, 20 + rank);
  SUCCEEDS(allfold_barrier(comm));

  uint16_t half = rank == 0 ? 0x6800 : 0x3c00; /* 2048 + 1 + 1 needs a wide sum. */
  SUCCEEDS(allfold_allreduce(comm, &half, &half, 1, ALLFOLD_FLOAT16, ALLFOLD_SUM));
  EXPECT(half == 0x6801);
}

static void testUnequalBlocks(allfold_comm comm) {
  const size_t counts[] = {2, 0, 1};
  const size_t mine[] = {counts[rank], counts[rank], counts[rank]};
  const int in[] = {10 * rank, 10 * rank + 1, 10 * rank + 2};
  int out[6] = {-1};
  SUCCEEDS(allfold_reduce_scatterv(comm, in, out, counts, ALLFOLD_INT32, ALLFOLD_SUM));
  HOLDS(out, rank == 1 ? -1 : 30 + 3 * rank);
  SUCCEEDS(allfold_scatterv(comm, in, out, counts, ALLFOLD_INT32, 1));
  HOLDS(out, rank == 1 ? -1 : 10 + rank);
  SUCCEEDS(allfold_gatherv(comm, in, out, counts, ALLFOLD_INT32, 1));
  HOLDS(out, rank == 1 ? 0 : 10 + rank);
  SUCCEEDS(allfold_allgatherv(comm, in, out, counts, ALLFOLD_INT32));
  HOLDS(out, 0, 1, 20);
  SUCCEEDS(allfold_alltoallv(comm, in, out, counts, mine, ALLFOLD_INT32));
  EXPECT(rank == 1 || out[3 * counts[rank] - 1] == 21 + rank / 2);
}

static void appendDigits(void* left, const void* right, size_t count, void* base) {
  for (size_t i = 0; i < count; ++i) {
    ((int*)left)[i] = ((int*)left)[i] * *(int*)base + ((const int*)right)[i];
  }
}

static void testReducer(allfold_comm comm) {
  static int base = 10;
  static int digits[50000];
  allfold_op op = 0;
  SUCCEEDS(allfold_register_reducer("digits", sizeof(int), 0, appendDigits, &base, &op));
  for (size_t count = 5; count <= 50000; count *= 100) {
    for (size_t i = 0; i < count; ++i) {
      digits[i] = rank + 1;
    }
    SUCCEEDS(allfold_allreduce(comm, digits, digits, count, ALLFOLD_CUSTOM, op));
    EXPECT(digits[0] == 123 && memcmp(digits, digits + 1, (count - 1) * sizeof(int)) == 0);
  }
  FAILS(allfold_allreduce(comm, digits, digits, 1, ALLFOLD_INT32, op), INVALID_ARGUMENT, "CUSTOM");
  FAILS(allfold_register_reducer(" Digits", 4, 0, appendDigits, NULL, &op), INVALID_ARGUMENT,
        "already");
  FAILS(allfold_register_reducer("empty", 0, 0, appendDigits, NULL, &op), INVALID_ARGUMENT,
        "bytes");
  FAILS(allfold_register_reducer(NULL, 4, 0, appendDigits, NULL, &op), INVALID_ARGUMENT, "name");
  FAILS(allfold_register_reducer("none", 4, 0, NULL, NULL, &op), INVALID_ARGUMENT, "function");
}

static void testExactSums(allfold_comm comm) {
  const double terms[] = {1e300, 1, -1e300};
  const float floats[] = {1e30F, 2, -1e30F};
  const float ones[] = {1, 1, 1};
  double result = 0;
  float single = 0;
  SUCCEEDS(allfold_exact_sum(comm, terms, rank == 1 ? 0 : 3, &result));
  EXPECT(result == 2);
  SUCCEEDS(allfold_exact_dot(comm, terms, (double[]){1e300, 5, 1e300}, 3, &result));
  EXPECT(result == 15);
  SUCCEEDS(allfold_exact_sum_float(comm, floats + rank, 1, &single));
  EXPECT(single == 2);
  SUCCEEDS(allfold_exact_dot_float(comm, floats, ones, 3, &single));
  EXPECT(single == 6);
}

static void testErrors(allfold_comm comm) {
  int data[3] = {1, 1, 1};
  const int odd = rank == 1;
  FAILS(allfold_allreduce(comm, data, data, 1, odd ? 99 : ALLFOLD_INT32, ALLFOLD_SUM),
        INVALID_ARGUMENT, "type");
  EXPECT(allfold_error_rank() == 1);
  FAILS(allfold_allreduce(comm, data, data, 1, ALLFOLD_INT32, odd ? 999 : ALLFOLD_SUM),
        INVALID_ARGUMENT, "operation");
  FAILS(allfold_allreduce(comm, data, data, odd ? 2 : 1, ALLFOLD_INT32, ALLFOLD_SUM), MISMATCH,
        "count");
  FAILS(allfold_allgatherv(comm, data, data, NULL, ALLFOLD_INT32), INVALID_ARGUMENT, "counts");
  FAILS(allfold_barrier(NULL), INVALID_ARGUMENT, "communicator");
  FAILS(allfold_comm_size(comm, NULL), INVALID_ARGUMENT, "null");
  HOLDS(data, 1, 1, 1);
  SUCCEEDS(allfold_barrier(comm));
}

static void testSplitAndAbort(allfold_comm comm) {
  allfold_comm part = NULL;
  int place = -1;
  SUCCEEDS(allfold_comm_split(comm, rank % 2, -rank, &part));
  SUCCEEDS(allfold_comm_rank(part, &place));
  EXPECT(place == (rank == 0));
  SUCCEEDS(allfold_barrier(comm));
  if (rank == 2) {
    SUCCEEDS(allfold_comm_abort(part));
  }
  const allfold_status expected[] = {ALLFOLD_ERROR_REMOTE, ALLFOLD_SUCCESS, ALLFOLD_ERROR_ABORTED};
  EXPECT(allfold_barrier(part) == expected[rank]);
  SUCCEEDS(allfold_comm_free(&part));
  EXPECT(part == NULL);
  SUCCEEDS(allfold_comm_free(&part));
}

static void testMessages(allfold_comm comm) {
  const int next = (rank + 1) % 3;
  const int previous = (rank + 2) % 3;
  const int in[] = {rank, 7};
  int out[3] = {0};
  size_t received = 0;
  SUCCEEDS(allfold_send(comm, in, 2, ALLFOLD_INT32, next, 5));
  SUCCEEDS(allfold_receive(comm, out, 3, ALLFOLD_INT32, previous, 5, &received));
  HOLDS(out, previous, 7, 0);
  EXPECT(received == 2);

  allfold_request send = NULL;
  allfold_request receive = NULL;
  SUCCEEDS(allfold_receive_async(comm, out + 2, 1, ALLFOLD_INT32, next, 0, &receive));
  SUCCEEDS(allfold_test(&receive));
  EXPECT(receive != NULL);
  SUCCEEDS(allfold_barrier(comm));
  SUCCEEDS(allfold_send_async(comm, in, 1, ALLFOLD_INT32, previous, 0, &send));
  while (receive != NULL) {
    SUCCEEDS(allfold_test(&receive));
  }
  SUCCEEDS(allfold_wait(&send));
  SUCCEEDS(allfold_wait(&send));
  HOLDS(out, previous, 7, next);

  SUCCEEDS(allfold_send(comm, in, 2, ALLFOLD_INT32, next, 0));
  SUCCEEDS(allfold_receive_async(comm, out, 1, ALLFOLD_INT32, previous, 0, &receive));
  FAILS(allfold_wait(&receive), MISMATCH, "room for 1");
  EXPECT(receive == NULL);
  FAILS(allfold_send(comm, in, 2, ALLFOLD_CUSTOM, next, 0), INVALID_ARGUMENT, "type");
  FAILS(allfold_send_async(comm, in, 2, ALLFOLD_INT32, 3, 0, &send), INVALID_ARGUMENT, "peer");
}

int main(int argc, char** argv) {
  allfold_comm comm = NULL;
  FAILS(allfold_comm_from_mpi(MPI_COMM_WORLD, &comm), INVALID_ARGUMENT, "MPI");
  MPI_Init(&argc, &argv);
  int size = 0;
  SUCCEEDS(allfold_comm_from_mpi(MPI_COMM_WORLD, &comm));
  SUCCEEDS(allfold_comm_rank(comm, &rank));
  SUCCEEDS(allfold_comm_size(comm, &size));
  EXPECT(size == 3);
  testEqualBlocks(comm);
  testUnequalBlocks(comm);
  testReducer(comm);
  testMessages(comm);
  testExactSums(comm);
  testErrors(comm);
  testSplitAndAbort(comm);
  SUCCEEDS(allfold_comm_free(&comm));
  MPI_Finalize();
  return failures > 0;
}
