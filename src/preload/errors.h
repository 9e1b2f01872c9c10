// Exceptions as MPI error codes.
#pragma once

#include <exception>

namespace allfold::preload {

/// An MPI error code of a predefined class, whose MPI_Error_string is the error's message.
int statusOf(const std::exception& error) noexcept;

/// For a session that starts MPI afresh.
void forgetErrorCodes();

}  // namespace allfold::preload
