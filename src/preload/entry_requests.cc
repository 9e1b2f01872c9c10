// MPI's waits and tests, which complete the preload's own requests on their way.
#include "preload/exports.h"
#include "preload/requests.h"

namespace allfold::preload {
namespace {

int wait(MPI_Request* request, MPI_Status* status) {
  Completion own(request, 1);
  own.advance(true);
  return own.concludeOne(PMPI_Wait(request, status));
}

int test(MPI_Request* request, int* done, MPI_Status* status) {
  Completion own(request, 1);
  own.advance(false);
  return own.concludeOne(PMPI_Test(request, done, status));
}

int waitAll(int count, MPI_Request* requests, MPI_Status* statuses) {
  Completion own(requests, count);
  own.advance(true);
  return own.concludeMany(PMPI_Waitall(count, requests, statuses), statuses, count);
}

int testAll(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  Completion own(requests, count);
  own.advance(false);
  return own.concludeMany(PMPI_Testall(count, requests, done, statuses), statuses, count);
}

int testAny(int count, MPI_Request* requests, int* index, int* done, MPI_Status* status) {
  Completion own(requests, count);
  own.advance(false);
  return own.concludeOne(PMPI_Testany(count, requests, index, done, status));
}

// Any of the requests may be the one that the other ranks are waiting for, so these two poll.

int waitAny(int count, MPI_Request* requests, int* index, MPI_Status* status) {
  Completion own(requests, count);
  for (int done = 0; !own.advance(own.hasOneAtMost());) {
    if (const int result = PMPI_Testany(count, requests, index, &done, status);
        result != MPI_SUCCESS || done != 0) {
      return own.concludeOne(result);
    }
  }
  return own.concludeOne(PMPI_Waitany(count, requests, index, status));
}

int waitSome(int count, MPI_Request* requests, int* ended, int* indices, MPI_Status* statuses) {
  Completion own(requests, count);
  int result = MPI_SUCCESS;
  do {
    result = (own.advance(own.hasOneAtMost()) ? PMPI_Waitsome : PMPI_Testsome)(
        count, requests, ended, indices, statuses);
  } while (result == MPI_SUCCESS && *ended == 0);
  return own.concludeMany(result, statuses, ended != nullptr ? *ended : 0, indices);
}

int testSome(int count, MPI_Request* requests, int* ended, int* indices, MPI_Status* statuses) {
  Completion own(requests, count);
  own.advance(false);
  const int result = PMPI_Testsome(count, requests, ended, indices, statuses);
  return own.concludeMany(result, statuses, ended != nullptr ? *ended : 0, indices);
}

// The request stays, and its error comes with the wait or test that ends it.
int getStatus(MPI_Request request, int* done, MPI_Status* status) {
  Completion(&request, 1).advance(false);
  return PMPI_Request_get_status(request, done, status);
}

template <auto kOwn, auto kMpi>
constexpr auto kIfNeeded = [](auto... arguments) {
  return Completion::isNeeded() ? kOwn(arguments...) : kMpi(arguments...);
};

template <auto kMpi>
[[maybe_unused]] constexpr auto kGetStatuses = [](int count, auto requests, auto... rest) {
  Completion(requests, count).advance(false);
  return kMpi(count, requests, rest...);
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_EXPORT(Wait, 2, kIfNeeded<wait, PMPI_Wait>)
ALLFOLD_EXPORT(Waitall, 3, kIfNeeded<waitAll, PMPI_Waitall>)
ALLFOLD_EXPORT(Waitany, 4, kIfNeeded<waitAny, PMPI_Waitany>)
ALLFOLD_EXPORT(Waitsome, 5, kIfNeeded<waitSome, PMPI_Waitsome>)
ALLFOLD_EXPORT(Test, 3, kIfNeeded<test, PMPI_Test>)
ALLFOLD_EXPORT(Testall, 4, kIfNeeded<testAll, PMPI_Testall>)
ALLFOLD_EXPORT(Testany, 5, kIfNeeded<testAny, PMPI_Testany>)
ALLFOLD_EXPORT(Testsome, 5, kIfNeeded<testSome, PMPI_Testsome>)
ALLFOLD_EXPORT(Request_get_status, 3, kIfNeeded<getStatus, PMPI_Request_get_status>)
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
ALLFOLD_EXPORT(Request_get_status_all, 4, kGetStatuses<PMPI_Request_get_status_all>)
ALLFOLD_EXPORT(Request_get_status_any, 5, kGetStatuses<PMPI_Request_get_status_any>)
ALLFOLD_EXPORT(Request_get_status_some, 5, kGetStatuses<PMPI_Request_get_status_some>)
#endif
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
