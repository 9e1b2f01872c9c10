// The calls of MPI_Iallreduce on a communicator on one host.
//
// The other ranks must be able to finish a call while this rank is busy, or blocked in MPI. So a
// small call posts its input in the mailbox at once, and the others need nothing more from this
// rank. Any other call goes to a queue. If the program waits for it soon, the waiting thread runs
// it, and otherwise the queue's thread does.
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
  /// `state` must call drain() before it is destroyed.
  explicit PendingCalls(CommState& state);
  PendingCalls(const PendingCalls&) = delete;
  PendingCalls& operator=(const PendingCalls&) = delete;
  ~PendingCalls();

  /// Starts a call without waiting for another rank. An invalid call gets no request, and makes the
  /// other ranks' calls end with an error.
  void start(const ReductionCall& call, const Reduction& reduction);

  /// Returns once all calls have run, which frees the communicator for a blocking call.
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

  // The holder of this mutex may use the communicator. While calls are pending, the program's
  // threads only try to lock it, since the holder may be waiting for a rank that waits for them.
  std::mutex mutex_;
  std::deque<std::shared_ptr<Allreduce>> posted_;
  size_t postedBytes_ = 0;
};

}  // namespace allfold::preload
