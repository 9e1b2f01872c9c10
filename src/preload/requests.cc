#include "preload/requests.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_map>

#include "mpi/status.h"
#include "preload/errors.h"
#include "preload/next.h"

namespace allfold::preload {

struct OwnRequest {
  OwnRequest(std::shared_ptr<Operation> own, MPI_Comm on) : operation(std::move(own)), comm(on) {}

  std::shared_ptr<Operation> operation;
  MPI_Comm comm;  // Guarded by requestsMutex.
  MPI_Request handle = MPI_REQUEST_NULL;
  std::shared_ptr<OwnRequest> next;  // The communicator's next request, until this one is complete.

  // Sequentially consistent, so that whoever sees `isComplete` also sees `status` and the output.
  std::atomic<bool> isComplete{false};
  std::atomic<int> status{MPI_SUCCESS};
};

namespace {

// MPI calls release() under locks of its own, so nothing may call MPI while holding this mutex.
std::mutex requestsMutex;

// Guards `oldest` and each request's `next`. It is recursive, because an error handler that runs
// under it may call MPI.
std::recursive_mutex pollingMutex;
bool isPolling = false;

// Never destroyed: destructors may still call MPI at exit.
// NOLINTBEGIN(bugprone-throwing-static-initialization): made at load, so no call can fail.
auto& requestTable = *new std::unordered_map<MPI_Request, std::shared_ptr<OwnRequest>>;
// The oldest incomplete request of each communicator.
auto& oldest = *new std::list<std::shared_ptr<OwnRequest>>;
// NOLINTEND(bugprone-throwing-static-initialization)

/// Moves `index` on to the next of `requests` that is the preload's and suits `wanted`.
template <typename Wanted>
std::shared_ptr<OwnRequest> findNextOwn(std::span<const MPI_Request> requests, size_t& index,
                                        Wanted wanted) {
  const std::scoped_lock lock(requestsMutex);
  for (; index < requests.size(); ++index) {
    if (const auto found = requestTable.find(requests[index]);
        found != requestTable.end() && wanted(*found->second)) {
      return found->second;
    }
  }
  return nullptr;
}

// Reports no error, because MPI would raise it on MPI_COMM_WORLD. Completion raises it on the
// call's own communicator.
int query(void* /*request*/, MPI_Status* status) {
  status->MPI_SOURCE = MPI_ANY_SOURCE;
  status->MPI_TAG = MPI_ANY_TAG;
  PMPI_Status_set_cancelled(status, 0);
  return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

int release(void* state) {
  const auto& request = *static_cast<OwnRequest*>(state);
  if (request.status.load() != MPI_SUCCESS) {
    failedRequests.fetch_sub(1, std::memory_order_relaxed);
  }
  std::unique_lock lock(requestsMutex);
  const auto entry = requestTable.extract(request.handle);
  lock.unlock();  // The operation ends with the entry, and may take other locks.
  return MPI_SUCCESS;
}

int cancel(void* /*request*/, int /*complete*/) {
  return MPI_SUCCESS;
}

MPI_Comm commOf(const OwnRequest& request) {
  const std::scoped_lock lock(requestsMutex);
  return request.comm;
}

bool tryToComplete(OwnRequest& request, bool hurries) {
  try {
    if (!request.operation->poll(hurries)) {
      return false;
    }
  } catch (const std::exception& error) {
    request.status.store(statusOf(error, commOf(request)));
    failedRequests.fetch_add(1, std::memory_order_relaxed);
  }
  PMPI_Grequest_complete(request.handle);
  request.isComplete.store(true);
  incompleteRequests.fetch_sub(1, std::memory_order_relaxed);
  return true;
}

// Completes the finished requests of all communicators, oldest first. Returns at once if a poll is
// already under way.
void pollOldest(bool hurries) {
  const std::unique_lock lock(pollingMutex, std::try_to_lock);
  if (!lock || std::exchange(isPolling, true)) {
    return;
  }
  const std::unique_ptr<bool, void (*)(bool*)> guard(&isPolling, [](bool* flag) { *flag = false; });
  for (auto place = oldest.begin(); place != oldest.end();) {
    std::shared_ptr<OwnRequest>& request = *place;
    while (request && tryToComplete(*request, hurries)) {
      request = std::exchange(request->next, nullptr);
    }
    place = request ? std::next(place) : oldest.erase(place);
  }
}

int raise(MPI_Comm comm, int status) {
  if (comm != MPI_COMM_NULL) {
    PMPI_Comm_call_errhandler(comm, status);
  }
  return status;
}

}  // namespace

void startRequest(std::shared_ptr<Operation> operation, const MpiCall& call,
                  std::weak_ptr<OwnRequest>& last, const std::function<void()>& start) {
  const auto request = std::make_shared<OwnRequest>(std::move(operation), call.comm);
  std::list place{request};  // Allocated now, because nothing may fail once the call has started.
  detail::checkMpi(PMPI_Grequest_start(query, release, cancel, request.get(), &request->handle),
                   "MPI_Grequest_start");
  try {
    {
      const std::scoped_lock lock(requestsMutex);
      requestTable[request->handle] = request;
    }
    start();
  } catch (...) {
    MPI_Request handle = request->handle;
    PMPI_Grequest_complete(handle);
    ALLFOLD_MPI_OWN(Request_free)(&handle);
    throw;
  }
  *call.request = request->handle;
  incompleteRequests.fetch_add(1, std::memory_order_relaxed);
  const std::scoped_lock lock(pollingMutex);
  if (const auto before = std::exchange(last, request).lock();
      before && !before->isComplete.load()) {
    before->next = request;
  } else {
    oldest.splice(oldest.end(), place);
  }
}

void forgetHandlerOf(MPI_Comm comm) noexcept {
  if (Completion::isNeeded()) {
    const std::scoped_lock lock(requestsMutex);
    for (const auto& [handle, request] : requestTable) {
      request->comm = request->comm == comm ? MPI_COMM_NULL : request->comm;
    }
  }
}

bool Completion::test() {
  pollOldest(true);
  const bool isOver = incompleteRequests.load(std::memory_order_relaxed) == 0;
  findFailures();
  return isOver;
}

// The first poll does not hurry the later calls, since this thread may be about to run them itself.
void Completion::wait() {
  const auto isIncomplete = [](const OwnRequest& request) { return !request.isComplete.load(); };
  size_t index = 0;
  while (const auto request = findNextOwn(requests_, index, isIncomplete)) {
    for (bool hurries = false;; hurries = true) {
      request->operation->help();
      pollOldest(hurries);
      if (request->isComplete.load()) {
        break;
      }
      int unused = 0;
      ALLFOLD_MPI_OWN(Request_get_status)(request->handle, &unused,
                                          MPI_STATUS_IGNORE);  // Drives MPI's progress.
    }
    ++index;
  }
  findFailures();
}

void Completion::findFailures() {
  failures_.clear();
  const auto hasFailed = [](const OwnRequest& request) {
    return request.status.load() != MPI_SUCCESS;
  };
  for (size_t index = 0; failedRequests.load(std::memory_order_relaxed) != 0; ++index) {
    const auto request = findNextOwn(requests_, index, hasFailed);
    if (!request) {
      return;
    }
    try {
      failures_.push_back({index, request->status.load(), commOf(*request)});
    } catch (const std::bad_alloc&) {
      raise(commOf(*request), request->status.load());
    }
  }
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
