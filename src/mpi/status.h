#pragma once

#include <mpi.h>

#include <array>
#include <atomic>

#include "base/digest.h"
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

/// The number of open MPI sessions. MPI has no query for it, so the preload counts them. Relaxed:
/// it guards no data.
ALLFOLD_API extern std::atomic<int> mpiSessions;

inline bool mpiHasWorld() noexcept {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

/// Whether MPI is initialised, or a session is open. Calling MPI at any other time ends the
/// process.
inline bool mpiIsRunning() noexcept {
  return mpiHasWorld() || mpiSessions.load(std::memory_order_relaxed) > 0;
}

inline int mpiThreadLevel() noexcept {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level;
}

/// A digest of MPI's processor name for this machine.
inline uint64_t nodeDigest() {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  checkMpi(MPI_Get_processor_name(name.data(), &length), "MPI_Get_processor_name");
  return digestOf(std::as_bytes(std::span(name.data(), static_cast<size_t>(length))));
}

inline void requireRunningMpi() {
  if (!mpiIsRunning()) {
    refuse("MPI is not running: use allfold between MPI_Init and MPI_Finalize");
  }
}

}  // namespace allfold::detail
