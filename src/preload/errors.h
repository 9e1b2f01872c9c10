// Exceptions as MPI error codes.
#pragma once

#include <allfold/error.h>

#include <mpi.h>

#include <exception>
#include <new>

namespace allfold::preload {

/// An MPI error code of a predefined class, whose MPI_Error_string is the error's message.
int statusOf(const std::exception& error) noexcept;

/// As above, for a call on `comm`. If MPI's fault tolerance (ULFM) has a code for the failure, that
/// code is returned.
int statusOf(const std::exception& error, MPI_Comm comm) noexcept;

/// Runs `step`, and gives any error to the communicator's error handler. Other exceptions than
/// Error and bad_alloc were thrown by that handler, and propagate to the program.
template <typename Step>
[[gnu::always_inline]] inline int statusOfAttempt(MPI_Comm comm, Step step) {
  int status = MPI_SUCCESS;
  try {
    step();
    return MPI_SUCCESS;
  } catch (const Error& error) {
    status = statusOf(error, comm);
  } catch (const std::bad_alloc& error) {
    status = statusOf(error);
  }
  // Outside the catch blocks, since a handler may throw or jump.
  PMPI_Comm_call_errhandler(comm, status);
  return status;
}

/// Forgets the added error codes, when an MPI session starts MPI afresh.
void forgetErrorCodes();

}  // namespace allfold::preload
