#include "preload/duplications.h"

#include <algorithm>
#include <mutex>

#include "mpi/status.h"

namespace allfold::preload {
namespace {

std::mutex mutex;

// Never destroyed: destructors may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): made at load, so no call can fail.
std::list<Duplication>& duplications = *new std::list<Duplication>;

// The program frees the request unseen, but Open MPI then takes it out of its Fortran table.
bool isFreed(const Duplication& duplication) {
  return PMPI_Request_f2c(duplication.index) != duplication.request;
}

/// Of any communicator, if `comm` is null.
bool isPending(MPI_Comm comm) {
  const std::scoped_lock lock(mutex);
  return std::ranges::any_of(duplications, [&](const Duplication& duplication) {
    int done = 1;
    if ((comm == MPI_COMM_NULL || duplication.original == comm) && !isFreed(duplication)) {
      PMPI_Request_get_status(duplication.request, &done, MPI_STATUS_IGNORE);
    }
    return done == 0;
  });
}

}  // namespace

void noteDuplication(MPI_Comm original, MPI_Request request,
                     std::list<Duplication>& room) noexcept {
  const std::scoped_lock lock(mutex);
  // First, since the new request may have an old one's address and then get its index.
  duplications.remove_if(isFreed);
  room.front() = {original, request, PMPI_Request_c2f(request)};
  duplications.splice(duplications.end(), room, room.begin());
}

bool isBeingDuplicated(MPI_Comm comm) {
  return isPending(comm);
}

bool mayCreateFrom([[maybe_unused]] MPI_Comm comm) {
#ifdef OPEN_MPI
  // None is older than the world. For any other, another thread may get in the way at any moment.
  return comm == MPI_COMM_WORLD
             ? !isPending(comm)
             : detail::mpiThreadLevel() != MPI_THREAD_MULTIPLE && !isPending(MPI_COMM_NULL);
#else
  return true;
#endif
}

}  // namespace allfold::preload
