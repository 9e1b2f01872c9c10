#include "preload/revocation.h"

#include <chrono>
#include <thread>

#include "mpi/status.h"
#include "preload/program_comm.h"

namespace allfold::preload {

#ifdef OMPI_HAVE_MPI_EXT_FTMPI

namespace {

bool toleratesFaults() {
  void* value = nullptr;
  int found = 0;
  return detail::mpiHasWorld() &&
         PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_FT, static_cast<void*>(&value), &found) ==
             MPI_SUCCESS &&
         found != 0 && *static_cast<const int*>(value) != 0;
}

}  // namespace

// A rank that hears of a revocation fails the call. Its peers see that in shared memory before MPI
// has told them of the revocation, so they poll MPI briefly before they choose a code.
int faultToleranceStatus(MPI_Comm comm, bool byAnotherRank) noexcept {
  constexpr int kLooks = 250;
  if (comm == MPI_COMM_NULL) {
    return MPI_SUCCESS;
  }
  const bool lostARank = byAnotherRank && toleratesFaults();
  for (int look = 0; lostARank && look < kLooks && !isRevoked(comm); ++look) {
    int found = 0;
    // Drives MPI's progress.
    PMPI_Iprobe(0, kUnlikelyTag, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return isRevoked(comm) ? MPIX_ERR_REVOKED : lostARank ? MPIX_ERR_PROC_FAILED : MPI_SUCCESS;
}

#else

int faultToleranceStatus(MPI_Comm /*comm*/, bool /*byAnotherRank*/) noexcept {
  return MPI_SUCCESS;
}

#endif

}  // namespace allfold::preload
