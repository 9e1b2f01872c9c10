// The calls of MPI_Iallreduce on a communicator on one host.
//
// The other ranks must be able to finish one while this rank is busy, or blocked in MPI. So a small
// call posts its input in its mailbox at once, and needs nothing more. Any other goes to the
// queue, where a wait that comes soon runs it, and otherwise the queue's thread.
#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "preload/reduction_call.h"
#include "preload/requests.h"
#include "progress/queue.h"

namespace allfold::preload {

class CommState;

class PendingCalls : public std::enable_shared_from_this<PendingCalls> {
 public:
  /// `state` must drain it before it ends.
  explicit PendingCalls(CommState& state);
  PendingCalls(const PendingCalls&) = delete;
  PendingCalls& operator=(const PendingCalls&) = delete;
  ~PendingCalls();

  /// It never waits for another rank. A call that is not valid gets no request, and ends the other
  /// ranks' with an error.
  void start(const ReductionCall& call, const Reduction& reduction);

  /// Returns once all have run, which frees the communicator for a blocking call.
  void drain() noexcept;

 private:
  class Allreduce;

  bool postAtOnce(const std::shared_ptr<Allreduce>& allreduce);
  void enqueue(std::shared_ptr<Allreduce> allreduce, detail::CallQueue::Start start);
  void finishPosted(const Allreduce* last, bool waits) noexcept;
  void help(Allreduce& allreduce) noexcept;
  bool poll(Allreduce& allreduce, bool hurries);
  void hurry();

  CommState& state_;
  std::shared_ptr<detail::CallQueue> queue_;
  std::weak_ptr<Allreduce> last_;
  std::atomic<size_t> queued_ = 0;  // Calls that the queue has yet to finish.

  // Whoever holds it may use the communicator. The program's threads only try to lock it,
  // since the holder may be waiting for a rank that waits for them.
  std::mutex mutex_;
  std::deque<std::shared_ptr<Allreduce>> posted_;
  size_t postedBytes_ = 0;
};

}  // namespace allfold::preload
