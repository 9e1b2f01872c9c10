// The preload's own nonblocking calls, as generalised requests.
//
// Only a thread of the program's may call MPI, so such a request is completed on the way into one
// of MPI's waits or tests. MPI then treats it like any other. A communicator's calls end in order,
// so a test looks at the oldest of each communicator, and never searches the program's array.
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

  /// For a thread that has nothing to do but wait for it: does the work here, if it can. Several
  /// threads may be in it, and beside poll().
  virtual void help() noexcept {}

  /// Whether the output is complete; it is not called again after that. It throws the call's error,
  /// and never waits. With `hurries`, a thread wants it soon but cannot help.
  virtual bool poll(bool hurries) = 0;
};

struct OwnRequest;

/// Makes the call's request, and then runs `start`. If that throws, there is no request. `last` is
/// the communicator's previous one, and becomes this one.
void startRequest(std::shared_ptr<Operation> operation, const MpiCall& call,
                  std::weak_ptr<OwnRequest>& last, const std::function<void()>& start);

/// For a communicator that is being freed: later errors of its requests go to no handler.
void forgetHandlerOf(MPI_Comm comm) noexcept;

// How many of them MPI has not been told are complete, and how many have failed and still exist.
// Relaxed: the program synchronises when it hands a request to another thread.
inline constinit std::atomic<size_t> incompleteRequests = 0;
inline constinit std::atomic<size_t> failedRequests = 0;

/// The preload's part in one wait or test. Its functions may call an error handler, which may
/// throw.
class Completion {
 public:
  static bool isNeeded() {
    return incompleteRequests.load(std::memory_order_relaxed) != 0 ||
           failedRequests.load(std::memory_order_relaxed) != 0;
  }

  explicit Completion(std::span<const MPI_Request> requests) : requests_(requests) {}

  /// Completes all of the preload's that it can without waiting. False if any is left.
  bool test();

  /// Completes those among the call's requests.
  void wait();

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

  void findFailures();

  std::span<const MPI_Request> requests_;
  std::vector<Failure> failures_;
};

}  // namespace allfold::preload
