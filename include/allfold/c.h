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
  ALLFOLD_ERROR_TIMEOUT,          /* This and the codes below leave the communicator unusable. */
  ALLFOLD_ERROR_REMOTE,
  ALLFOLD_ERROR_SYSTEM,
  ALLFOLD_ERROR_ABORTED
} allfold_status;

/* Return the message of this thread's last error, and the rank that caused it, or -1 if that is
 * unknown. The message stays valid until the thread's next error. */
const char* allfold_error_message(void);
int allfold_error_rank(void);

typedef int allfold_type;
enum {
  ALLFOLD_CUSTOM = -1, /* The type to pass with a registered reducer. */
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

/* An operation is one of the constants below, or a result of allfold_register_reducer(). */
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

/* A user's reduction. It sets left[i] to the combination of left[i] and right[i]. It must not read
 * other elements, because allfold calls it on pieces of the buffer of any length. It must be
 * associative, and may run on any thread. Unless it commutes, `left` comes from the lower ranks. */
typedef void allfold_combine(void* left, const void* right, size_t count, void* context);

/* Registers `combine` for the life of the process, and stores its handle in *op. Every rank must
 * give the name the same meaning. */
allfold_status allfold_register_reducer(const char* name, size_t element_size, int commutes,
                                        allfold_combine* combine, void* context, allfold_op* op);

typedef struct allfold_communicator* allfold_comm;

/* Create a communicator from an MPI communicator, or by splitting `parent`. Both calls are
 * collective, and set *comm to NULL if they fail. The settings come from the ALLFOLD_ environment
 * variables. */
allfold_status allfold_comm_from_mpi(MPI_Comm mpi_comm, allfold_comm* comm);
allfold_status allfold_comm_split(allfold_comm parent, int color, int key, allfold_comm* comm);

/* Frees the communicator and sets *comm to NULL. *comm may be NULL already. Not collective. */
allfold_status allfold_comm_free(allfold_comm* comm);

/* Makes the calls in progress and all later calls fail, on this rank and on the others. Any thread
 * may call it. */
allfold_status allfold_comm_abort(allfold_comm comm);

allfold_status allfold_comm_rank(allfold_comm comm, int* rank);
allfold_status allfold_comm_size(allfold_comm comm, int* size);

/* Counts are in elements. Where a buffer has a block for each rank, `count` is the length of one
 * block. For an in-place call, `in` may equal `out`, or the smaller buffer may be this rank's own
 * block of the larger one. A buffer that only the root uses may be NULL on the other ranks. */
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

/* Point-to-point calls, which are independent of the collectives. Messages with the same peer and
 * tag are matched to receives in order. A send may wait for its receive. A message of more than
 * `count` elements, or of another type, is dropped with ALLFOLD_ERROR_MISMATCH; ALLFOLD_UINT8
 * matches every type. `received` gets the number of elements that arrived, and may be NULL. */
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

/* allfold_wait() blocks until the request's call has finished; allfold_test() does not block. Once
 * the call has finished, both return its status, free the request and set *request to NULL.
 * *request may be NULL already. */
allfold_status allfold_wait(allfold_request* request);
allfold_status allfold_test(allfold_request* request);

/* Compute the sum of all ranks' elements, or of the products x[i] * y[i], exactly, and round it
 * once. The ranks' counts may differ. */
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
