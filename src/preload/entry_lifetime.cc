// The MPI functions with which MPI itself and its communicators begin and end.
#include "preload/directory.h"
#include "preload/duplications.h"
#include "preload/errors.h"
#include "preload/exports.h"
#include "preload/operations.h"
#include "preload/report.h"

namespace allfold::preload {
namespace {

constexpr auto kInit = [](auto next, auto... arguments) {
  checkForOtherMpi();
  return next(arguments...);
};

int freeCommunicator(int (*next)(MPI_Comm*), MPI_Comm* comm) {
  const FreeingScope scope(comm);
  return next(comm);
}

[[maybe_unused]] constexpr auto kDuplicate = [](auto next, MPI_Comm original, auto... rest) {
  std::list<Duplication> room;
  CommState* state = nullptr;
  int status = statusOfAttempt(original, [&] {
    room.resize(1);
    state = stateOf(original, Purpose::other);
  });
  status = status == MPI_SUCCESS ? next(original, rest...) : status;
  if (status == MPI_SUCCESS) {
    noteDuplication(original, *std::get<MPI_Request*>(std::tuple(rest...)), room);
    if (state != nullptr && state != &CommState::failed()) {
      state->noteDuplication();
    }
  }
  return status;
};

int finalize() {
  if (!runsUnderOtherMpi) {
    printReport();
  }
  return ALLFOLD_MPIS(Finalize)();
}

// In MPI 4's sessions, MPI runs without MPI_Init, and may end and start again.
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
int openSession(decltype(&PMPI_Session_init) next, MPI_Info info, MPI_Errhandler handler,
                MPI_Session* session) {
  checkForOtherMpi();
  disableCache();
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
#ifdef OPEN_MPI
ALLFOLD_EXPORT(Comm_idup, 3, kDuplicate)
#endif
#if OMPI_MAJOR_VERSION >= 5
ALLFOLD_EXPORT(Comm_idup_with_info, 4, kDuplicate)
#endif
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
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
