// MPI's nonblocking collectives, with a timeout.
#pragma once

#include <mpi.h>

#include <thread>

#include "base/scratch.h"
#include "base/transport.h"
#include "mpi/status.h"

namespace allfold::detail {

/// Calls `start` with a request to fill in, and waits for it. A collective can be neither cancelled
/// nor freed, so it may use only `memory`, which is given up if it does not complete.
template <typename Start>
void runCollective(const char* call, Scratch& memory, const WaitPolicy& policy, Start start) {
  MPI_Request request = MPI_REQUEST_NULL;
  checkMpi(start(&request), call);
  try {
    for (Backoff backoff(policy, Backoff::kSpinsOnTransport);;) {
      int done = 0;
      checkMpi(PMPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
      if (done != 0) {
        return;
      }
      if (!backoff.spin()) {
        std::this_thread::sleep_for(backoff.rest(Error::kNoRank));
      }
    }
  } catch (...) {
    memory.leak();
    throw;
  }
}

}  // namespace allfold::detail
