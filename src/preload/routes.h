// Decides whether allfold or MPI runs each call. All ranks must decide alike.
#pragma once

#include "preload/call.h"
#include "preload/directory.h"
#include "preload/report.h"
#include "preload/revocation.h"

namespace allfold::preload {

// serveReduction() and serveExchange() throw if the call fails.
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

/// The outcome of a call that is passed on because of its communicator. The true reason is looked
/// up only for the report, since asking MPI takes longer than some calls do.
inline Outcome passOnForCommunicator(MPI_Comm comm) {
  return {isReporting() && stateOf(comm) == nullptr ? whyNotServed(comm) : Reason::refused};
}

}  // namespace allfold::preload
