// Exceptions as MPI error codes.
#pragma once

#include <allfold/error.h>

#include <mpi.h>

#include <exception>
#include <new>

namespace allfold::preload {

/// An MPI error code of a predefined class, whose MPI_Error_string is the error's message.
int statusOf(const std::exception& error) noexcept;

/// The same for a call on `comm`, which MPI's fault tolerance may have a code of its own for.
int statusOf(const std::exception& error, MPI_Comm comm) noexcept;

/// Runs `step`, and gives its error to the communicator's handler. An exception that is not
/// allfold's has come from that handler already, and goes on to the program.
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

/// For a session that starts MPI afresh.
void forgetErrorCodes();

}  // namespace allfold::preload
