// The preload's own nonblocking calls, as generalised requests.
//
// Only a thread of the program's may call MPI, so such a request is completed on the way into one
// of MPI's waits or tests. MPI then treats it like any other.
#pragma once

#include <mpi.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "preload/call.h"

namespace allfold::preload {

class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Whether the output is complete; it is not called again after that. It throws the call's error.
  /// Even if it `waits`, it returns false when MPI should have a turn.
  virtual bool advance(bool waits) = 0;
};

/// Makes the call's request, and then runs `start`. If that throws, there is no request.
void startRequest(std::shared_ptr<Operation> operation, const MpiCall& call,
                  const std::function<void()>& start);

/// For a communicator that is being freed: later errors of its requests go to no handler.
void forgetHandlerOf(MPI_Comm comm) noexcept;

/// Relaxed: the program synchronises when it hands a request to another thread.
inline constinit std::atomic<size_t> ownRequests = 0;

/// The preload's among the requests of one wait or test. Its functions may call an error handler,
/// which may throw.
class Completion {
 public:
  static bool isNeeded() { return ownRequests.load(std::memory_order_relaxed) != 0; }

  explicit Completion(std::span<const MPI_Request> requests) : requests_(requests) {}

  /// Completes those that it can. False if any is left.
  bool advance(bool waits);

  /// Whether at most one of the requests is active.
  bool hasOneAtMost() const;

  /// After a function that ends one request at most: `status`, or that request's error.
  int concludeOne(int status) const;

  /// The same for several, whose `statuses` are for `indices`, or without those for all requests.
  int concludeMany(int status, MPI_Status* statuses, int count, const int* indices = nullptr) const;

 private:
  struct Failure {
    size_t index;
    int status;
    MPI_Comm comm;
  };

  std::span<const MPI_Request> requests_;
  std::vector<Failure> failures_;
};

}  // namespace allfold::preload
