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
  lock.unlock();
  try {
    if (future) {
      fulfil(*future);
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

// Whatever happens, the future completes: a wait for it has no timeout.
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

const std::shared_ptr<AsyncWork::Callbacks>& AsyncWork::callbacks() {
  if (!callbacks_) {
    callbacks_ = std::make_shared<Callbacks>(Callbacks{queue_});
  }
  return callbacks_;
}

}  // namespace allfold::pytorch
