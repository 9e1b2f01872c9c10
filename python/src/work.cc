#include "work.h"

#include <ATen/record_function.h>

#include <mutex>

#include "failure.h"

namespace allfold::pytorch {

Work::Work(int rank, c10d::OpType type, const char* title, uint64_t sequence,
           std::vector<at::Tensor> outputs)
    : c10d::Work(rank, type, at::hasCallbacks() ? title : nullptr),
      sequence_(sequence),
      outputs_(std::move(outputs)) {}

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

void Work::fulfil(c10::ivalue::Future& future) const {
  if (error_) {
    future.setError(error_);
  } else {
    future.markCompleted(outputs_);
  }
}

}  // namespace allfold::pytorch
