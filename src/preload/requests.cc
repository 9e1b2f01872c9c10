#include "preload/requests.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "mpi/status.h"
#include "preload/errors.h"
#include "preload/next.h"

namespace allfold::preload {
namespace {

struct OwnRequest {
  std::shared_ptr<Operation> operation;  // Null once MPI has been told that it is complete.
  MPI_Comm comm;                         // Guarded by the mutex.
  MPI_Request handle = MPI_REQUEST_NULL;
  int status = MPI_SUCCESS;
};

// MPI calls release() under locks of its own, so nothing calls MPI under this one.
std::mutex requestsMutex;

using RequestTable = std::unordered_map<MPI_Request, OwnRequest*>;

// Never destroyed: destructors may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): made at load, so no call can fail.
RequestTable& requestTable = *new RequestTable;

OwnRequest* find(MPI_Request handle) {
  const std::scoped_lock lock(requestsMutex);
  const auto found = requestTable.find(handle);
  return found != requestTable.end() ? found->second : nullptr;
}

// MPI would raise an error from here on MPI_COMM_WORLD, so Completion raises it.
int query(void* /*request*/, MPI_Status* status) {
  status->MPI_SOURCE = MPI_ANY_SOURCE;
  status->MPI_TAG = MPI_ANY_TAG;
  PMPI_Status_set_cancelled(status, 0);
  return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

int release(void* state) {
  const std::unique_ptr<OwnRequest> request(static_cast<OwnRequest*>(state));
  const std::scoped_lock lock(requestsMutex);
  requestTable.erase(request->handle);
  ownRequests.store(requestTable.size(), std::memory_order_relaxed);
  return MPI_SUCCESS;
}

int cancel(void* /*request*/, int /*complete*/) {
  return MPI_SUCCESS;
}

MPI_Comm commOf(const OwnRequest& request) {
  const std::scoped_lock lock(requestsMutex);
  return request.comm;
}

bool complete(OwnRequest& request, bool waits) {
  bool done = true;
  try {
    for (int unused = 0; !(done = request.operation->advance(waits)) && waits;) {
      ALLFOLD_MPIS(Request_get_status)(request.handle, &unused,
                                       MPI_STATUS_IGNORE);  // Moves messages.
    }
  } catch (const std::exception& error) {
    request.status = statusOf(error, commOf(request));
    done = true;
  }
  if (done) {
    request.operation.reset();
    PMPI_Grequest_complete(request.handle);
  }
  return done;
}

int raise(MPI_Comm comm, int status) {
  if (comm != MPI_COMM_NULL) {
    PMPI_Comm_call_errhandler(comm, status);
  }
  return status;
}

}  // namespace

void startRequest(std::shared_ptr<Operation> operation, const MpiCall& call,
                  const std::function<void()>& start) {
  auto owner = std::make_unique<OwnRequest>(OwnRequest{std::move(operation), call.comm});
  detail::checkMpi(PMPI_Grequest_start(query, release, cancel, owner.get(), &owner->handle),
                   "MPI_Grequest_start");
  OwnRequest* request = owner.release();
  MPI_Request handle = request->handle;
  try {
    {
      const std::scoped_lock lock(requestsMutex);
      requestTable[handle] = request;
      ownRequests.store(requestTable.size(), std::memory_order_relaxed);
    }
    start();
  } catch (...) {
    PMPI_Grequest_complete(handle);
    ALLFOLD_MPIS(Request_free)(&handle);
    throw;
  }
  *call.request = handle;
}

void forgetHandlerOf(MPI_Comm comm) noexcept {
  if (Completion::isNeeded()) {
    const std::scoped_lock lock(requestsMutex);
    for (const auto& [handle, request] : requestTable) {
      request->comm = request->comm == comm ? MPI_COMM_NULL : request->comm;
    }
  }
}

bool Completion::advance(bool waits) {
  bool all = true;
  failures_.clear();
  for (size_t index = 0; index < requests_.size(); ++index) {
    OwnRequest* request = requests_[index] != MPI_REQUEST_NULL ? find(requests_[index]) : nullptr;
    if (request == nullptr) {
      continue;
    }
    all = (!request->operation || complete(*request, waits)) && all;
    if (request->status != MPI_SUCCESS) {
      MPI_Comm comm = commOf(*request);
      try {
        failures_.push_back({index, request->status, comm});
      } catch (const std::bad_alloc&) {
        raise(comm, request->status);
      }
    }
  }
  return all;
}

bool Completion::hasOneAtMost() const {
  return std::cmp_greater_equal(std::ranges::count(requests_, MPI_REQUEST_NULL) + 1,
                                requests_.size());
}

int Completion::concludeOne(int status) const {
  for (const Failure& failure : failures_) {
    if (requests_[failure.index] == MPI_REQUEST_NULL) {
      return raise(failure.comm, failure.status);
    }
  }
  return status;
}

int Completion::concludeMany(int status, MPI_Status* statuses, int count,
                             const int* indices) const {
  for (const Failure& failure : failures_) {
    if (requests_[failure.index] != MPI_REQUEST_NULL) {
      continue;
    }
    for (int place = 0; statuses != MPI_STATUSES_IGNORE && place < count; ++place) {
      if (std::cmp_equal(indices != nullptr ? indices[place] : place, failure.index)) {
        statuses[place].MPI_ERROR = failure.status;
      } else if (status == MPI_SUCCESS) {
        statuses[place].MPI_ERROR = MPI_SUCCESS;
      }
    }
    raise(failure.comm, failure.status);
    status = MPI_ERR_IN_STATUS;
  }
  return status;
}

}  // namespace allfold::preload
