// The handle that a collective returns.
#pragma once

#include <allfold/communicator.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <exception>
#include <memory>
#include <vector>

#include "progress/queue.h"

namespace allfold::pytorch {

using detail::CallQueue;

/// What torch wants to know about a call. The title and the inputs are for the profiler.
struct WorkInfo {
  detail::Collective collective;
  c10d::OpType type;
  const char* title;
  at::TensorList inputs{};
  at::TensorList outputs{};
};

class Work : public c10d::Work {
 public:
  Work(int rank, uint64_t sequence, const WorkInfo& info);

  /// Runs the future's callbacks, and then wakes those who wait.
  void complete(const std::exception_ptr& error) noexcept;

  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return sequence_; }

  /// The flight recorder learns from this future that the call has ended.
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
#ifdef ALLFOLD_TORCH_HAS_hasFutureResult
  bool hasFutureResult() const override { return true; }
#endif

 protected:
  bool isSettled();

 private:
  void fulfil(c10::ivalue::Future& future) const;
  void report(c10::ivalue::Future& outcome) const;

  uint64_t sequence_;
  std::vector<at::Tensor> outputs_;
  bool settled_ = false;
  std::exception_ptr error_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;  // Both futures are made on demand.
  c10::intrusive_ptr<c10::ivalue::Future> outcome_;
};

/// The Work of an asynchronous call. Python gets an OrderedFuture from it.
class AsyncWork final : public Work {
 public:
  /// Shared by the futures that descend from this call's. The GIL guards it.
  struct Callbacks {
    std::shared_ptr<CallQueue> queue;

    /// The result of the latest callback that could not run at once.
    c10::weak_intrusive_ptr<c10::ivalue::Future> last{c10::intrusive_ptr<c10::ivalue::Future>()};
  };

  AsyncWork(int rank, uint64_t sequence, const WorkInfo& info, std::shared_ptr<CallQueue> queue)
      : Work(rank, sequence, info), queue_(std::move(queue)) {}

  /// Without a timeout, this runs the call on the waiting thread if no worker has taken it yet.
  bool wait(std::chrono::milliseconds timeout) override;

  // A caller of isCompleted() or getFuture() may never wait, so both hand deferred calls to the
  // worker.
  bool isCompleted() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  /// The caller must hold the GIL.
  const std::shared_ptr<Callbacks>& callbacks();

 private:
  std::shared_ptr<CallQueue> queue_;
  std::shared_ptr<Callbacks> callbacks_;
};

}  // namespace allfold::pytorch
