// The MPI functions with which MPI itself and its communicators begin and end.
#include <tuple>

#include "mpi/status.h"
#include "preload/creation.h"
#include "preload/directory.h"
#include "preload/errors.h"
#include "preload/exports.h"
#include "preload/operations.h"
#include "preload/report.h"
#include "preload/revocation.h"

namespace allfold::preload {
namespace {

constexpr auto kInit = [](auto next, auto... arguments) {
  checkForOtherMpi();
  const int status = next(arguments...);
  return status != MPI_SUCCESS || runsUnderOtherMpi
             ? status
             : statusOfAttempt(MPI_COMM_WORLD, [] { serveWithSetUp(MPI_COMM_WORLD); });
};

// kMakeChild and kMakeWithoutParent wrap functions whose last argument receives a new communicator.

constexpr auto kMakeChild = [](auto next, MPI_Comm parent, auto... rest) {
  const int status = next(parent, rest...);
  const MPI_Comm* made = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
  return status != MPI_SUCCESS ? status
                               : statusOfAttempt(parent, [&] { serveChild(*made, parent); });
};

constexpr auto kMakeWithoutParent = [](auto next, auto... arguments) {
  const int status = next(arguments...);
  const MPI_Comm* made = std::get<sizeof...(arguments) - 1>(std::tuple(arguments...));
  return status != MPI_SUCCESS ? status : statusOfAttempt(*made, [&] { serveWithSetUp(*made); });
};

// Wraps MPI_Comm_idup. If MPI does not copy the attribute, the new state is leaked on purpose,
// because its messages are still in flight.
constexpr auto kStartDuplicate = [](auto next, MPI_Comm original, auto... rest) {
  int status = statusOfAttempt(original, [&] {
    if (CommState* state = stateOf(original)) {
      stateOfNextDuplicate = new CommState(*state);
    }
  });
  status = status == MPI_SUCCESS ? next(original, rest...) : status;
  stateOfNextDuplicate = nullptr;
  return status;
};

int freeCommunicator(int (*next)(MPI_Comm*), MPI_Comm* comm) {
  const FreeingScope scope(comm);
  return next(comm);
}

int finalize() {
  if (!runsUnderOtherMpi) {
    printReport();
  }
  return ALLFOLD_MPI_OWN(Finalize)();
}

// In MPI 4's sessions, MPI runs without MPI_Init, and may end and start again.
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
int openSession(decltype(&PMPI_Session_init) next, MPI_Info info, MPI_Errhandler handler,
                MPI_Session* session) {
  checkForOtherMpi();
  const bool restarts = !detail::mpiIsRunning();
  const int status = next(info, handler, session);
  if (status == MPI_SUCCESS) {
    if (restarts) {
      forgetAttributeKey();
      forgetErrorCodes();
      forgetOwnKernels();
    }
    detail::mpiSessions.fetch_add(1, std::memory_order_relaxed);
  }
  return status;
}

int closeSession(decltype(&PMPI_Session_finalize) next, MPI_Session* session) {
  const int status = next(session);
  detail::mpiSessions.fetch_sub(status == MPI_SUCCESS ? 1 : 0, std::memory_order_relaxed);
  return status;
}
#endif

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_EXPORT(Init, 2, kInit)
ALLFOLD_EXPORT(Init_thread, 4, kInit)
ALLFOLD_EXPORT(Comm_free, 1, freeCommunicator)
ALLFOLD_EXPORT(Comm_disconnect, 1, freeCommunicator)
ALLFOLD_EXPORT(Comm_dup, 2, kMakeChild)
ALLFOLD_EXPORT(Comm_dup_with_info, 3, kMakeChild)
ALLFOLD_EXPORT(Comm_idup, 3, kStartDuplicate)
ALLFOLD_EXPORT(Comm_create, 3, kMakeChild)
ALLFOLD_EXPORT(Comm_create_group, 4, kMakeChild)
ALLFOLD_EXPORT(Comm_split, 4, kMakeChild)
ALLFOLD_EXPORT(Comm_split_type, 5, kMakeChild)
ALLFOLD_EXPORT(Cart_create, 6, kMakeChild)
ALLFOLD_EXPORT(Cart_sub, 3, kMakeChild)
ALLFOLD_EXPORT(Graph_create, 6, kMakeChild)
ALLFOLD_EXPORT(Dist_graph_create, 9, kMakeChild)
ALLFOLD_EXPORT(Dist_graph_create_adjacent, 10, kMakeChild)
ALLFOLD_EXPORT(Intercomm_merge, 3, kMakeWithoutParent)
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
ALLFOLD_EXPORT_AS(MPIX_Comm_shrink, 2, kMakeChild)
#endif
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
ALLFOLD_EXPORT(Comm_idup_with_info, 4, kStartDuplicate)
ALLFOLD_EXPORT(Comm_create_from_group, 5, kMakeWithoutParent)
ALLFOLD_EXPORT(Session_init, 3, openSession)
ALLFOLD_EXPORT(Session_finalize, 1, closeSession)
#endif

extern "C" ALLFOLD_API int PMPI_Finalize() {
  return finalize();
}

extern "C" ALLFOLD_API int MPI_Finalize() {
  void* const tool = findTool("MPI_Finalize");
  return tool != nullptr ? callWithWords(tool) : finalize();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
