// MPI's fault tolerance, ULFM, in which any rank may revoke a communicator to end all calls on it.
// Only Open MPI 5 and later let a library ask whether that has happened.
#pragma once

#include <mpi.h>

#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

namespace allfold::preload {

/// Whether this rank has heard that `comm` is revoked. The news arrives only while MPI makes
/// progress.
inline bool isRevoked([[maybe_unused]] MPI_Comm comm) {
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
  int revoked = 0;
  PMPIX_Comm_is_revoked(comm, &revoked);
  return revoked != 0;
#else
  return false;
#endif
}

/// Returns ULFM's error code for a failed call, or MPI_SUCCESS if ULFM has none for it.
/// `byAnotherRank` says whether another rank caused the failure.
int faultToleranceStatus(MPI_Comm comm, bool byAnotherRank) noexcept;

}  // namespace allfold::preload
