#pragma once

#include <mpi.h>

#include <array>

#include "base/text.h"

namespace allfold::detail {

inline void checkMpi(int status, const char* call) {
  if (status != MPI_SUCCESS) {
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    throw Error(ErrorCode::system, concat(call, " failed: ", text.data()));
  }
}

/// Calling into MPI at any other time ends the process.
inline bool mpiIsRunning() noexcept {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

inline void requireRunningMpi() {
  if (!mpiIsRunning()) {
    refuse("MPI is not running: use allfold between MPI_Init and MPI_Finalize");
  }
}

}  // namespace allfold::detail
