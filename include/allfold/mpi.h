// allfold for programs that use MPI. Link allfold::mpi.
//
// Everything here needs MPI to be initialised, and follows its thread level.
#pragma once

#include <allfold/communicator.h>
#include <allfold/reduce.h>

#include <mpi.h>

namespace allfold {

/// A communicator over the ranks of an intracommunicator. Collective. allfold works on a duplicate,
/// so `comm` may be used or freed afterwards. After MPI_Finalize, the Communicator may be destroyed
/// but not used.
ALLFOLD_API Communicator fromMpi(MPI_Comm comm, const Options& options = {});

// MPI_Finalize frees the handles below. MPI's own algorithms have no accumulator type, so a
// reduction with load and finish steps, such as Op::avg, is refused. An MPI_Op cannot return an
// error, so an unsupported datatype, or a reducer that throws, invokes the error handler of
// MPI_COMM_WORLD. On a single rank, MPI does not call the operation, and returns the input
// unchanged.

/// An operation for MPI_Allreduce, MPI_Reduce and the like, in place of MPI_SUM and its kin. It
/// takes MPI's C integer, bool, float, double and complex types, and the results of mpiDatatype().
ALLFOLD_API MPI_Op mpiOp(Op op);

/// An MPI operation for any reduction. If the reduction does not commute, MPI applies it in rank
/// order. A process can make operations for up to 256 custom reducers.
ALLFOLD_API MPI_Op mpiOp(const Reduction& reduction);

/// MPI's datatype for `type`. For the 8- and 16-bit floats it is one of allfold's, which only
/// mpiOp() can reduce.
ALLFOLD_API MPI_Datatype mpiDatatype(DataType type);

/// The datatype of the reduction's elements, a user's struct included.
ALLFOLD_API MPI_Datatype mpiDatatype(const Reduction& reduction);

}  // namespace allfold
