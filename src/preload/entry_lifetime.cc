// The MPI functions with which MPI itself and its communicators begin and end.
#include "preload/directory.h"
#include "preload/duplications.h"
#include "preload/errors.h"
#include "preload/exports.h"
#include "preload/operations.h"
#include "preload/report.h"

namespace allfold::preload {
namespace {

template <auto kMpi>
constexpr auto kInit = [](auto... arguments) {
  checkForOtherMpi();
  return kMpi(arguments...);
};

template <auto kMpi>
int freeWith(MPI_Comm* comm) {
  const FreeingScope scope(comm);
  return kMpi(comm);
}

template <typename Start>
[[maybe_unused]] int duplicate(MPI_Comm original, const MPI_Request* request, Start start) {
  int status = MPI_SUCCESS;
  try {
    std::list<Duplication> room(1);
    CommState* state = stateOf(original, Purpose::other);
    status = start();
    if (status == MPI_SUCCESS) {
      noteDuplication(original, *request, room);
      if (state != nullptr && state != &CommState::failed()) {
        state->noteDuplication();
      }
    }
    return status;
  } catch (const std::exception& error) {
    status = statusOf(error);
  }
  PMPI_Comm_call_errhandler(original, status);
  return status;
}

template <auto kMpi>
constexpr auto kDuplicate = [](MPI_Comm original, auto... rest) {
  return duplicate(original, std::get<MPI_Request*>(std::tuple(rest...)),
                   [&] { return kMpi(original, rest...); });
};

// In MPI 4's sessions, MPI runs without MPI_Init, and may end and start again.
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
int openSession(MPI_Info info, MPI_Errhandler handler, MPI_Session* session) {
  checkForOtherMpi();
  disableCache();
  const bool restarts = !detail::mpiIsRunning();
  const int status = PMPI_Session_init(info, handler, session);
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

int closeSession(MPI_Session* session) {
  const int status = PMPI_Session_finalize(session);
  detail::mpiSessions.fetch_sub(status == MPI_SUCCESS ? 1 : 0, std::memory_order_relaxed);
  return status;
}
#endif

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_EXPORT(Init, 2, kInit<PMPI_Init>)
ALLFOLD_EXPORT(Init_thread, 4, kInit<PMPI_Init_thread>)
ALLFOLD_EXPORT(Comm_free, 1, freeWith<PMPI_Comm_free>)
ALLFOLD_EXPORT(Comm_disconnect, 1, freeWith<PMPI_Comm_disconnect>)
#ifdef OPEN_MPI
ALLFOLD_EXPORT(Comm_idup, 3, kDuplicate<PMPI_Comm_idup>)
#endif
#if OMPI_MAJOR_VERSION >= 5
ALLFOLD_EXPORT(Comm_idup_with_info, 4, kDuplicate<PMPI_Comm_idup_with_info>)
#endif
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
ALLFOLD_EXPORT(Session_init, 3, openSession)
ALLFOLD_EXPORT(Session_finalize, 1, closeSession)
#endif

extern "C" ALLFOLD_API int MPI_Finalize() {
  if (!runsUnderOtherMpi) {
    printReport();
  }
  return PMPI_Finalize();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
