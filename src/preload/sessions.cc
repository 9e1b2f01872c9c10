// MPI 4's sessions, in which MPI runs without MPI_Init, and may end and start again.
#include <mpi.h>

#include "preload/directory.h"
#include "preload/errors.h"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5

using allfold::detail::mpiSessions;

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
extern "C" {

ALLFOLD_API int MPI_Session_init(MPI_Info info, MPI_Errhandler errhandler, MPI_Session* session) {
  allfold::preload::disableCache();
  const bool restarts = !allfold::detail::mpiIsRunning();
  const int status = PMPI_Session_init(info, errhandler, session);
  if (status == MPI_SUCCESS) {
    if (restarts) {
      allfold::preload::forgetAttributeKey();
      allfold::preload::forgetErrorCodes();
    }
    mpiSessions.fetch_add(1, std::memory_order_relaxed);
  }
  return status;
}

ALLFOLD_API int MPI_Session_finalize(MPI_Session* session) {
  const int status = PMPI_Session_finalize(session);
  mpiSessions.fetch_sub(status == MPI_SUCCESS ? 1 : 0, std::memory_order_relaxed);
  return status;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

#endif
