// fromMpi(): a set-up on a duplicate of the caller's communicator.
#include <allfold/mpi.h>

#include <thread>

#include "base/errors.h"
#include "base/settings.h"
#include "mpi/network.h"
#include "mpi/status.h"

namespace allfold {
namespace detail {
namespace {

// MPI_Comm_idup is used so that a rank that never arrives causes a timeout, not a hang. Its request
// can be neither cancelled nor freed, so MPI may write the new handle after a timeout. The handle's
// memory is therefore leaked in that case.
MPI_Comm duplicate(MPI_Comm comm, const WaitPolicy& policy) {
  static constinit thread_local MPI_Comm withoutMemory;
  auto* place = new (std::nothrow) MPI_Comm;
  MPI_Comm* copy = place != nullptr ? place : &withoutMemory;
  MPI_Request request = MPI_REQUEST_NULL;
  checkMpi(MPI_Comm_idup(comm, copy, &request), "MPI_Comm_idup");
  for (Backoff backoff(policy, Backoff::kSpinsOnTransport);;) {
    int done = 0;
    checkMpi(PMPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Comm_idup");
    if (done != 0) {
      const std::unique_ptr<MPI_Comm> owner(place);
      return *copy;
    }
    if (!backoff.spin()) {
      std::this_thread::sleep_for(backoff.rest(Error::kNoRank));
    }
  }
}

}  // namespace
}  // namespace detail

Communicator fromMpi(MPI_Comm comm, const Options& options) try {
  using namespace detail;
  requireRunningMpi();
  if (comm == MPI_COMM_NULL) {
    refuse("fromMpi: the communicator is MPI_COMM_NULL");
  }
  int inter = 0;
  checkMpi(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter");
  if (inter != 0) {
    refuse("fromMpi: an intercommunicator is not supported");
  }
  return setUpOverMpi(options, kDefaultTimeout,
                      [comm](const WaitPolicy& policy) { return duplicate(comm, policy); });
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
