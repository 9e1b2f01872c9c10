// The program's pending calls of MPI_Comm_idup, which matter to Open MPI in two ways.
//
// It starts a chain of nonblocking collectives on the original, each when the last has ended. One
// that the preload started meanwhile would take another place in that chain on each rank, and meet
// the wrong messages. Waiting for the chain will not do, because of the second.
//
// Version 5 also makes communicators of its own in the first blocking allreduce or allgather across
// hosts, and that can run away beside a duplication. Its alltoallw makes none.
//
// It also makes one communicator at a time, those from older ones first. So a duplication that the
// other ranks have not yet joined holds up any that the preload would make.
#pragma once

#include <mpi.h>

#include <list>

#include "preload/program_comm.h"

namespace allfold::preload {

struct Duplication {
  MPI_Comm original = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Fint index = 0;
};

/// Takes the first of `room`, which was allocated before the duplication began.
void noteDuplication(MPI_Comm original, MPI_Request request, std::list<Duplication>& room) noexcept;

/// Collective. Makes progress, and leaves the program's requests as they are.
bool isBeingDuplicatedAnywhere(const ProgramComm& comm);

/// A blocking allgather in place that is safe beside a duplication. It allocates nothing.
void allgatherBesideDuplication(const ProgramComm& comm, void* all, int bytesPerRank);

/// Whether this process can make a communicator from `comm` now, whatever else it is doing.
bool mayCreateFrom(MPI_Comm comm);

}  // namespace allfold::preload
