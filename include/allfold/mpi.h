// allfold for programs that use MPI. Link allfold::mpi.
//
// Everything here needs MPI to be initialised, and follows its thread level.
#pragma once

#include <allfold/communicator.h>
#include <allfold/reduce.h>

#include <mpi.h>

namespace allfold {

/// A communicator over the ranks of an intracommunicator. Collective. It works on a duplicate, so
/// `comm` may be used or freed afterwards. It may be destroyed after MPI_Finalize, but not used.
ALLFOLD_API Communicator fromMpi(MPI_Comm comm, const Options& options = {});

/// An operation for MPI_Allreduce, MPI_Reduce and the like, in place of MPI_SUM and its kin. It
/// takes MPI's C integer types, MPI_FLOAT, MPI_DOUBLE and the results of mpiDatatype(). Any other
/// datatype raises MPI_ERR_TYPE on the error handler of MPI_COMM_WORLD. MPI_Finalize frees it.
ALLFOLD_API MPI_Op mpiOp(Op op);

/// MPI's datatype for `type`. For float16 and bfloat16 it is one of allfold's, which only mpiOp()
/// can reduce and MPI_Finalize frees.
ALLFOLD_API MPI_Datatype mpiDatatype(DataType type);

}  // namespace allfold
