#include "preload/duplications.h"

#include <allfold/communicator.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "mpi/status.h"
#include "preload/next.h"

namespace allfold::preload {
namespace {

std::mutex duplicationsMutex;

// Never destroyed: destructors may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): made at load, so no call can fail.
std::list<Duplication>& duplications = *new std::list<Duplication>;

// The program frees the request unseen, but Open MPI then takes it out of its Fortran table.
bool isFreed(const Duplication& duplication) {
  return PMPI_Request_f2c(duplication.index) != duplication.request;
}

/// Of any communicator, if `comm` is null.
bool isPending(MPI_Comm comm) {
  const std::scoped_lock lock(duplicationsMutex);
  return std::ranges::any_of(duplications, [&](const Duplication& duplication) {
    int done = 1;
    if ((comm == MPI_COMM_NULL || duplication.original == comm) && !isFreed(duplication)) {
      ALLFOLD_MPIS(Request_get_status)(duplication.request, &done, MPI_STATUS_IGNORE);
    }
    return done == 0;
  });
}

}  // namespace

void noteDuplication(MPI_Comm original, MPI_Request request,
                     std::list<Duplication>& room) noexcept {
  const std::scoped_lock lock(duplicationsMutex);
  // First, since the new request may have an old one's address and then get its index.
  duplications.remove_if(isFreed);
  room.front() = {original, request, PMPI_Request_c2f(request)};
  duplications.splice(duplications.end(), room, room.begin());
}

bool isBeingDuplicatedAnywhere(const ProgramComm& comm) {
  std::array<uint8_t, Communicator::kMaxRanks> pending{};
  pending[comm.own()] = isPending(comm.handle) ? 1 : 0;
  allgatherBesideDuplication(comm, pending.data(), 1);
  return std::ranges::count(pending, 1) > 0;
}

void allgatherBesideDuplication(const ProgramComm& comm, void* all, int bytesPerRank) {
  std::array<int, Communicator::kMaxRanks> counts{};
  std::array<int, Communicator::kMaxRanks> offsets{};
  static constexpr std::array<int, Communicator::kMaxRanks> kZeros{};
  std::array<MPI_Datatype, Communicator::kMaxRanks> types{};
  for (size_t rank = 0; rank < comm.count(); ++rank) {
    counts[rank] = rank == comm.own() ? 0 : bytesPerRank;
    offsets[rank] = static_cast<int>(rank) * bytesPerRank;
    types[rank] = MPI_BYTE;
  }
  detail::checkMpi(
      ALLFOLD_MPIS(Alltoallw)(static_cast<std::byte*>(all) + offsets[comm.own()], counts.data(),
                              kZeros.data(), types.data(), all, counts.data(), offsets.data(),
                              types.data(), comm.handle),
      "MPI_Alltoallw");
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
