#include "work.h"

#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include <mutex>

#include "failure.h"

namespace allfold::pytorch {

Work::Work(int rank, uint64_t sequence, const WorkInfo& info)
    : c10d::Work(rank, info.type, at::hasCallbacks() ? info.title : nullptr,
                 at::hasCallbacks() ? std::optional(info.inputs.vec()) : std::nullopt),
      sequence_(sequence),
      outputs_(info.outputs.vec()) {}

void Work::complete(const std::exception_ptr& error) noexcept {
  std::unique_lock lock(mutex_);
  settled_ = true;
  error_ = error;
  const auto future = future_;
  const auto outcome = outcome_;
  lock.unlock();
  try {
    if (future) {
      fulfil(*future);
    }
    if (outcome) {
      report(*outcome);
    }
  } catch (...) {
    finish(error ? error : std::current_exception());
    return;
  }
  finish(error);
}

std::vector<at::Tensor> Work::result() {
  const std::scoped_lock lock(mutex_);
  if (!settled_) {
    throw Failure(ErrorCode::invalidArgument, "the call has no result yet; wait() for it first");
  }
  if (error_) {
    std::rethrow_exception(error_);
  }
  return outputs_;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  const std::scoped_lock lock(mutex_);
  if (!future_) {
    std::vector<c10::Device> devices;
    if (!outputs_.empty() && !outputs_.front().is_cpu()) {
      devices.push_back(outputs_.front().device());
    }
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    if (settled_) {
      fulfil(*future_);
    }
  }
  return future_;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
  const std::scoped_lock lock(mutex_);
  if (!outcome_) {
    outcome_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
    if (settled_) {
      report(*outcome_);
    }
  }
  return outcome_;
}

bool Work::isSettled() {
  const std::scoped_lock lock(mutex_);
  return settled_;
}

void Work::report(c10::ivalue::Future& outcome) const {
  const auto result = error_ ? c10d::WorkResult::COMM_ERROR : c10d::WorkResult::SUCCESS;
  outcome.markCompleted(static_cast<int64_t>(result));
}

// Completes the future even if something throws, because a wait for a future has no timeout.
void Work::fulfil(c10::ivalue::Future& future) const {
  try {
    // The future's callbacks run with the device that is current now.
    const c10::OptionalDeviceGuard onOwnDevice(
        future.devices().empty() ? std::nullopt : std::optional(future.devices().front()));
    if (error_) {
      future.setError(error_);
    } else {
      future.markCompleted(outputs_);
    }
  } catch (...) {
    if (!future.completed()) {
      future.setError(error_ ? error_ : std::current_exception());
    }
    throw;
  }
}

bool AsyncWork::wait(std::chrono::milliseconds timeout) {
  // The caller's dispatch modes are not meant for the copies that a call makes.
  const c10::impl::ExcludeDispatchKeyGuard withoutModes(c10::python_ks);
  while (!isSettled()) {
    if (timeout != kNoTimeout || !queue_->runDeferred()) {
      queue_->startDeferred();
      break;
    }
  }
  return Work::wait(timeout);
}

bool AsyncWork::isCompleted() {
  if (!isSettled()) {
    queue_->startDeferred();
  }
  return Work::isCompleted();
}

c10::intrusive_ptr<c10::ivalue::Future> AsyncWork::getFuture() {
  if (!isSettled()) {
    queue_->startDeferred();
  }
  return Work::getFuture();
}

const std::shared_ptr<AsyncWork::Callbacks>& AsyncWork::callbacks() {
  if (!callbacks_) {
    callbacks_ = std::make_shared<Callbacks>(Callbacks{queue_});
  }
  return callbacks_;
}

}  // namespace allfold::pytorch
