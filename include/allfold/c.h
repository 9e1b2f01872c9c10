/* allfold for C programs that use MPI. Link allfold::c. docs/c-and-fortran.md is the guide.
 *
 * The calls have the rules and the bits of those in allfold/communicator.h. */
#ifndef ALLFOLD_C_H
#define ALLFOLD_C_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <mpi.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum allfold_status {
  ALLFOLD_SUCCESS,
  ALLFOLD_ERROR_INVALID_ARGUMENT, /* On this rank or another. Nothing was written. */
  ALLFOLD_ERROR_MISMATCH,         /* Ranks made different calls. Nothing was written. */
  ALLFOLD_ERROR_TIMEOUT,          /* From here on, the communicator refuses further calls. */
  ALLFOLD_ERROR_REMOTE,
  ALLFOLD_ERROR_SYSTEM,
  ALLFOLD_ERROR_ABORTED
} allfold_status;

/* About this thread's last error, and good until its next. The rank is -1 if none is known. */
const char* allfold_error_message(void);
int allfold_error_rank(void);

typedef int allfold_type;
enum {
  ALLFOLD_CUSTOM = -1, /* Goes with every registered reducer. */
  ALLFOLD_INT8,
  ALLFOLD_UINT8,
  ALLFOLD_INT16,
  ALLFOLD_UINT16,
  ALLFOLD_INT32,
  ALLFOLD_UINT32,
  ALLFOLD_INT64,
  ALLFOLD_UINT64,
  ALLFOLD_FLOAT16,
  ALLFOLD_BFLOAT16,
  ALLFOLD_FLOAT32,
  ALLFOLD_FLOAT64,
  ALLFOLD_FLOAT8_E4M3FN,
  ALLFOLD_FLOAT8_E5M2,
  ALLFOLD_COMPLEX64,
  ALLFOLD_COMPLEX128,
  ALLFOLD_BOOL
};

/* One of these, or a result of allfold_register_reducer(). */
typedef int allfold_op;
enum {
  ALLFOLD_SUM = 0,
  ALLFOLD_PRODUCT = 1,
  ALLFOLD_MAX = 2,
  ALLFOLD_MIN = 3,
  ALLFOLD_AVG = 4,
  ALLFOLD_BIT_AND = 6,
  ALLFOLD_BIT_OR = 7,
  ALLFOLD_BIT_XOR = 8,
  ALLFOLD_LOGICAL_AND = 9,
  ALLFOLD_LOGICAL_OR = 10,
  ALLFOLD_LOGICAL_XOR = 11,
  ALLFOLD_MAX_ABS = 12,
  ALLFOLD_NORM1 = 13,
  ALLFOLD_NORM2 = 14
};

/* Sets left[i] to the combination of left[i] and right[i], and of nothing else: it gets a buffer in
 * blocks of any length. It must be associative, and may run on any thread. Unless it commutes,
 * `left` comes from the lower ranks. */
typedef void allfold_combine(void* left, const void* right, size_t count, void* context);

/* For the life of the process. Every rank must give the name the same meaning. */
allfold_status allfold_register_reducer(const char* name, size_t element_size, int commutes,
                                        allfold_combine* combine, void* context, allfold_op* op);

typedef struct allfold_communicator* allfold_comm;

/* These two are collective, and set *comm to NULL if they fail. The ALLFOLD_ variables of the
 * environment give the settings. */
allfold_status allfold_comm_from_mpi(MPI_Comm mpi_comm, allfold_comm* comm);
allfold_status allfold_comm_split(allfold_comm parent, int color, int key, allfold_comm* comm);

/* Not collective. Sets *comm to NULL, which it may be already. */
allfold_status allfold_comm_free(allfold_comm* comm);

/* Ends this rank's waiting and later calls, and the other ranks'. Any thread may call it. */
allfold_status allfold_comm_abort(allfold_comm comm);

allfold_status allfold_comm_rank(allfold_comm comm, int* rank);
allfold_status allfold_comm_size(allfold_comm comm, int* size);

/* A count is in elements, and of one block where a buffer has a block for each rank. `in` may equal
 * `out`, or the one may be the rank's own block of the other. A buffer that only the root uses may
 * be NULL elsewhere. */
allfold_status allfold_allreduce(allfold_comm comm, const void* in, void* out, size_t count,
                                 allfold_type type, allfold_op op);
allfold_status allfold_reduce(allfold_comm comm, const void* in, void* out, size_t count,
                              allfold_type type, allfold_op op, int root);
allfold_status allfold_reduce_scatter(allfold_comm comm, const void* in, void* out, size_t count,
                                      allfold_type type, allfold_op op);
allfold_status allfold_broadcast(allfold_comm comm, void* data, size_t count, allfold_type type,
                                 int root);
allfold_status allfold_allgather(allfold_comm comm, const void* in, void* out, size_t count,
                                 allfold_type type);
allfold_status allfold_gather(allfold_comm comm, const void* in, void* out, size_t count,
                              allfold_type type, int root);
allfold_status allfold_scatter(allfold_comm comm, const void* in, void* out, size_t count,
                               allfold_type type, int root);
allfold_status allfold_alltoall(allfold_comm comm, const void* in, void* out, size_t count,
                                allfold_type type);
allfold_status allfold_barrier(allfold_comm comm);

/* Block r has counts[r] elements, and the blocks follow one another. All ranks give the same
 * counts, except to allfold_alltoallv(). */
allfold_status allfold_reduce_scatterv(allfold_comm comm, const void* in, void* out,
                                       const size_t* counts, allfold_type type, allfold_op op);
allfold_status allfold_allgatherv(allfold_comm comm, const void* in, void* out,
                                  const size_t* counts, allfold_type type);
allfold_status allfold_gatherv(allfold_comm comm, const void* in, void* out, const size_t* counts,
                               allfold_type type, int root);
allfold_status allfold_scatterv(allfold_comm comm, const void* in, void* out, const size_t* counts,
                                allfold_type type, int root);
allfold_status allfold_alltoallv(allfold_comm comm, const void* in, void* out,
                                 const size_t* send_counts, const size_t* receive_counts,
                                 allfold_type type);

/* Messages with the same peer and tag meet their receives in order. These are independent of the
 * collectives. A send may wait for its receive. A message of more than `count` elements, or of
 * another type, is dropped with ALLFOLD_ERROR_MISMATCH; ALLFOLD_UINT8 suits every type. `received`
 * gets the number of elements that came, and may be NULL. */
allfold_status allfold_send(allfold_comm comm, const void* data, size_t count, allfold_type type,
                            int peer, int tag);
allfold_status allfold_receive(allfold_comm comm, void* data, size_t count, allfold_type type,
                               int peer, int tag, size_t* received);

typedef struct allfold_open_call* allfold_request;

/* The buffer belongs to allfold until the request has ended. */
allfold_status allfold_send_async(allfold_comm comm, const void* data, size_t count,
                                  allfold_type type, int peer, int tag, allfold_request* request);
allfold_status allfold_receive_async(allfold_comm comm, void* data, size_t count, allfold_type type,
                                     int peer, int tag, allfold_request* request);

/* Once the call has ended, these two return its status, and free the request and set it to NULL. It
 * may be NULL already. allfold_test() does not block. */
allfold_status allfold_wait(allfold_request* request);
allfold_status allfold_test(allfold_request* request);

/* The sum of all ranks' elements, or of their products, rounded once. The counts may differ. */
allfold_status allfold_exact_sum(allfold_comm comm, const double* x, size_t count, double* sum);
allfold_status allfold_exact_sum_float(allfold_comm comm, const float* x, size_t count, float* sum);
allfold_status allfold_exact_dot(allfold_comm comm, const double* x, const double* y, size_t count,
                                 double* dot);
allfold_status allfold_exact_dot_float(allfold_comm comm, const float* x, const float* y,
                                       size_t count, float* dot);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
