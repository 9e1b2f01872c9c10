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

  /// Does the operation's work on this thread if possible, for a thread that would otherwise only
  /// wait. Several threads may be in help() at once, and while another is in poll().
  virtual void help() noexcept {}

  /// Returns whether the output is complete, and is not called again once it is. Throws the call's
  /// error, and never waits. `hurries` means that a thread wants the result soon, but cannot
  /// help().
  virtual bool poll(bool hurries) = 0;
};

struct OwnRequest;

/// Makes the call's request, and then runs `start`. If `start` throws, there is no request. `last`
/// is the communicator's previous request, and is set to the new one.
void startRequest(std::shared_ptr<Operation> operation, const MpiCall& call,
                  std::weak_ptr<OwnRequest>& last, const std::function<void()>& start);

/// For a communicator that is being freed: later errors of its requests go to no handler.
void forgetHandlerOf(MPI_Comm comm) noexcept;

// The number of the preload's requests that MPI has not been told are complete, and the number that
// have failed and still exist. Relaxed: the program synchronises when it hands a request to another
// thread.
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

  /// Completes all of the preload's requests that need no wait. Returns false if any is left.
  bool test();

  /// Waits for the preload's requests among those of this wait, and completes them.
  void wait();

  /// Call it after an MPI function that ends at most one request. If that was a failed request of
  /// the preload's, raises and returns its error. Otherwise returns `status`.
  int concludeOne(int status) const;

  /// As concludeOne(), for a function that ends several requests. `statuses` belong to the requests
  /// in `indices`, or to all requests if `indices` is null.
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
