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
inline CommState* servedState(MPI_Comm comm) {
  CommState* state = stateOf(comm);
  if (state != nullptr && state->error()) [[unlikely]] {
    throw Error(*state->error());
  }
  return state != nullptr && isRevoked(comm) ? nullptr : state;  // MPI then gives the error.
}

/// Only the report needs the reason, and asking MPI for it takes longer than some calls do.
inline Outcome passOnForCommunicator(MPI_Comm comm) {
  return {isReporting() && stateOf(comm) == nullptr ? whyNotServed(comm) : Reason::refused};
}

}  // namespace allfold::preload
