// fromMpi(): a transport on a duplicate of the caller's communicator.
#include <allfold/mpi.h>

#include "base/scratch.h"
#include "base/text.h"
#include "comm/adapter.h"
#include "mpi/collective.h"
#include "mpi/status.h"
#include "mpi/transport.h"

namespace allfold {
namespace detail {
namespace {

// Everything in the set-up is nonblocking, so that a rank that never arrives is a timeout.
MPI_Comm duplicate(MPI_Comm comm, MPI_Comm* copy, Scratch& memory, const WaitPolicy& policy) {
  runCollective("MPI_Comm_idup", memory, policy,
                [&](MPI_Request* request) { return MPI_Comm_idup(comm, copy, request); });
  return *copy;
}

// The others can hear only on the duplicate, so a rank that has no memory must still help to make
// it.
void joinToFail(MPI_Comm comm, const Options& options) noexcept try {
  static MPI_Comm copy = MPI_COMM_NULL;
  static std::array<uint64_t, 2> memory;
  static std::atomic_flag inUse;  // Sequentially consistent: it is a lock.
  if (!inUse.test_and_set()) {
    const WaitPolicy policy = setUpPolicy(options.timeout);
    Scratch none;
    reportFailedSetUp(duplicate(comm, &copy, none, policy), memory, policy);
    inUse.clear();
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has its own error.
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
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  bool joined = false;
  const auto connect = [&](const Settings& settings) {
    const WaitPolicy policy = setUpPolicy(settings.timeout);
    Scratch memory;
    auto* copy = reinterpret_cast<MPI_Comm*>(memory.reserve(kCacheLineBytes));
    return makeMpiTransport(rank, size, policy, [&] {
      joined = true;
      return duplicate(comm, copy, memory, policy);
    });
  };
  std::optional<Error> error;
  try {
    return Adapter::create(connect, options);
  } catch (...) {
    error = currentError(rank);
  }
  if (!joined) {  // Outside the catch block, since it may run fibers.
    joinToFail(comm, options);
  }
  throw std::move(*error);
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
