// MPI's waits and tests, which complete the preload's own requests on their way.
#include <algorithm>
#include <tuple>
#include <utility>

#include "preload/exports.h"
#include "preload/report.h"
#include "preload/requests.h"

namespace allfold::preload {
namespace {

// Each handler below takes a Completion for the call's requests, the next function to call, and
// that function's arguments.

template <bool kWaits>
constexpr auto kOne = [](Completion& own, auto next, auto... arguments) {
  kWaits ? own.wait() : static_cast<void>(own.test());
  return own.concludeOne(next(arguments...));
};

template <bool kWaits>
constexpr auto kAll = [](Completion& own, auto next, int count, auto... rest) {
  kWaits ? own.wait() : static_cast<void>(own.test());
  return own.concludeMany(next(count, rest...), std::get<MPI_Status*>(std::tuple(rest...)), count);
};

// Any of the requests may be the one that the other ranks are waiting for, so waitAny() and
// waitSome() poll and do not block on one.

/// Advances the preload's requests. Returns whether it is now safe to block in MPI's wait.
bool advance(Completion& own, int count) {
  if (count == 1) {
    own.wait();
  }
  return count == 1 || own.test();
}

int waitAny(Completion& own, decltype(&PMPI_Waitany) next, int count, MPI_Request* requests,
            int* index, MPI_Status* status) {
  for (int done = 0; !advance(own, count);) {
    if (const int result = ALLFOLD_MPI_OWN(Testany)(count, requests, index, &done, status);
        result != MPI_SUCCESS || done != 0) {
      return own.concludeOne(result);
    }
  }
  return own.concludeOne(next(count, requests, index, status));
}

int waitSome(Completion& own, decltype(&PMPI_Waitsome) next, int count, MPI_Request* requests,
             int* ended, int* indices, MPI_Status* statuses) {
  int result = MPI_SUCCESS;
  do {
    result = (advance(own, count) ? next : ALLFOLD_MPI_OWN(Testsome))(count, requests, ended,
                                                                      indices, statuses);
  } while (result == MPI_SUCCESS && *ended == 0);
  return own.concludeMany(result, statuses, ended != nullptr ? *ended : 0, indices);
}

int testSome(Completion& own, decltype(&PMPI_Testsome) next, int count, MPI_Request* requests,
             int* ended, int* indices, MPI_Status* statuses) {
  own.test();
  const int result = next(count, requests, ended, indices, statuses);
  return own.concludeMany(result, statuses, ended != nullptr ? *ended : 0, indices);
}

// MPI_Request_get_status frees no request, so an error is left for the wait or test that does.
constexpr auto kGetStatus = [](Completion& own, auto next, auto... arguments) {
  own.test();
  return next(arguments...);
};

/// The requests of the wait or test that this thread is in. A profiling tool re-enters the preload
/// with the same requests, and that call goes straight to MPI.
constinit thread_local const MPI_Request* currentRequests = nullptr;

int completeRequests(auto own, const MPI_Request* requests, int count, auto next,
                     auto... arguments) {
  if ((!Completion::isNeeded() && !isReporting()) || requests == nullptr ||
      requests == currentRequests) {
    return next(arguments...);
  }
  struct Scope {
    const MPI_Request* outer;
    ~Scope() { currentRequests = outer; }
  };
  const Scope scope{std::exchange(currentRequests, requests)};
  const std::span all(requests, static_cast<size_t>(std::max(count, 0)));
  const WaitTimer timer(all);
  Completion completion(all);  // NOLINT(misc-const-correctness): most forms of `own` change it.
  return own(completion, next, arguments...);
}

// kByAddress, kByValue and kInArray find the requests among a function's arguments.

template <auto kOwn>
constexpr auto kByAddress = [](auto next, MPI_Request* request, auto... rest) {
  return completeRequests(kOwn, request, 1, next, request, rest...);
};

template <auto kOwn>
constexpr auto kByValue = [](auto next, MPI_Request request, auto... rest) {
  return completeRequests(kOwn, &request, 1, next, request, rest...);
};

template <auto kOwn>
constexpr auto kInArray = [](auto next, int count, auto requests, auto... rest) {
  return completeRequests(kOwn, requests, count, next, count, requests, rest...);
};

int freeRequest(int (*next)(MPI_Request*), MPI_Request* request) {
  if (isReporting() && request != nullptr) {
    forgetRequest(*request);
  }
  return next(request);
}

}  // namespace

// As ALLFOLD_EXPORT, but the preload does its part before a profiling tool gets the call. A tool
// may find MPI with dlsym and so bypass the preload, and MPI alone would wait for ever for the
// preload's requests.
#define ALLFOLD_COMPLETION(name, arity, ...)                                                   \
  ALLFOLD_DEFINE(PMPI_##name, arity) {                                                         \
    return enter(ALLFOLD_MPI_OWN(name), __VA_ARGS__, ALLFOLD_LIST_##arity());                  \
  }                                                                                            \
  ALLFOLD_DEFINE(MPI_##name, arity) {                                                          \
    static const auto next = reinterpret_cast<decltype(&PMPI_##name)>(findNext("MPI_" #name)); \
    return enter(next, __VA_ARGS__, ALLFOLD_LIST_##arity());                                   \
  }

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_COMPLETION(Wait, 2, kByAddress<kOne<true>>)
ALLFOLD_COMPLETION(Waitall, 3, kInArray<kAll<true>>)
ALLFOLD_COMPLETION(Waitany, 4, kInArray<waitAny>)
ALLFOLD_COMPLETION(Waitsome, 5, kInArray<waitSome>)
ALLFOLD_COMPLETION(Test, 3, kByAddress<kOne<false>>)
ALLFOLD_COMPLETION(Testall, 4, kInArray<kAll<false>>)
ALLFOLD_COMPLETION(Testany, 5, kInArray<kOne<false>>)
ALLFOLD_COMPLETION(Testsome, 5, kInArray<testSome>)
ALLFOLD_COMPLETION(Request_get_status, 3, kByValue<kGetStatus>)
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
ALLFOLD_COMPLETION(Request_get_status_all, 4, kInArray<kGetStatus>)
ALLFOLD_COMPLETION(Request_get_status_any, 5, kInArray<kGetStatus>)
ALLFOLD_COMPLETION(Request_get_status_some, 5, kInArray<kGetStatus>)
#endif
ALLFOLD_EXPORT(Request_free, 1, freeRequest)
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
