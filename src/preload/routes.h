// Which way each call goes. All ranks must take the same.
#pragma once

#include "preload/call.h"
#include "preload/directory.h"
#include "preload/report.h"
#include "preload/revocation.h"

namespace allfold::preload {

// These two throw the call's error.
Outcome serveReduction(const MpiCall& given);
Outcome serveExchange(const MpiCall& call);

/// Null for a communicator whose calls are all passed on.
inline CommState* servedState(MPI_Comm comm, Purpose purpose) {
  CommState* state = stateOf(comm, purpose);
  if (state != nullptr && state->comm().size == 0) [[unlikely]] {
    throw std::bad_alloc();
  }
  return state != nullptr && isRevoked(comm) ? nullptr : state;  // MPI then gives the error.
}

/// For those. Asking MPI for the reason would take longer than some of them.
inline Outcome passOnForCommunicator(MPI_Comm comm) {
  return {isReporting() ? whyNotServed(comm) : Reason::refused};
}

}  // namespace allfold::preload
