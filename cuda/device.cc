// cuda::on(): CUDA behind the core's Device and StreamMark.
#include <allfold/cuda.h>

#include <algorithm>
#include <bit>
#include <exception>

#include "comm/adapter.h"
#include "context.h"
#include "handles.h"
#include "launch.h"
#include "resources.h"

namespace allfold {
namespace detail {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const Context& context) : context_(context) {
    const ContextScope scope(context_);
    resources_ = Resources::take(context_);
  }

  int gpu() const { return context_.gpu; }

  void checkPointer(const void* pointer, const char* role) const override {
    const ContextScope scope(context_);
    checkOnDevice(pointer, role);
  }

  std::byte* pinned(size_t bytes) override {
    const ContextScope scope(context_);
    return resources_->pinned(bytes);
  }

  std::byte* workspace() override {
    if (workspace_ == nullptr) {
      const ContextScope scope(context_);
      workspace_ = resources_->workspace();
    }
    return workspace_;
  }

  Handle share() override {
    const ContextScope scope(context_);
    cudaIpcMemHandle_t handle{};
    checkCuda(cudaIpcGetMemHandle(&handle, workspace()), "share its memory");
    return std::bit_cast<Handle>(handle);
  }

  const std::byte* open(const Handle& handle) override {
    const ContextScope scope(context_);
    return openWorkspace(context_, handle);
  }

  void copy(Queue queue, const Operand& to, const Operand& from, size_t count,
            size_t elementSize) override {
    const ContextScope scope(context_);
    enqueueCopy(to, from, count, elementSize, resources_->queue(queue));
  }

  void fold(void* out, std::span<const void* const> sources, std::span<const double> factors,
            size_t count, const Reduction& reduction) override {
    const ContextScope scope(context_);
    std::array<Operand, kMaxSources> operands{};
    std::ranges::transform(sources, operands.begin(), [](const void* in) { return Operand{in}; });
    enqueueFold({out}, std::span(operands).first(sources.size()), factors, count, reduction,
                resources_->queue(kInbound));
  }

  void mark(Queue queue, size_t mark) override {
    const ContextScope scope(context_);
    checkCuda(cudaEventRecord(resources_->mark(mark), resources_->queue(queue)), "record an event");
  }

  bool reached(size_t mark) override {
    const ContextScope scope(context_);
    return isComplete(cudaEventQuery(resources_->mark(mark)));
  }

  bool isIdle() override {
    const ContextScope scope(context_);
    return resources_->isIdle();
  }

 private:
  Context context_;
  Resources::Lease resources_;
  // Cached, so that the lookup for every message need not enter the context.
  std::byte* workspace_ = nullptr;
};

class CudaMark final : public StreamMark {
 public:
  // An error is kept for attach() to throw, because all ranks are told of an error there.
  explicit CudaMark(cudaStream_t stream) {
    try {
      context_ = callersContext(stream);
      const ContextScope scope(context_);
      cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
      checkCuda(cudaStreamIsCapturing(stream, &capture), "inspect the stream");
      if (capture != cudaStreamCaptureStatusNone) {
        refuse("the stream is being captured, and a graph cannot hold a collective");
      }
      CudaEvent event = makeEvent();
      checkCuda(cudaEventRecord(event.get(), stream), "record an event in the stream");
      event_ = event.release();
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }

  // This may run on any thread. If the context has been destroyed, so has the event.
  ~CudaMark() override {
    if (event_ != nullptr) {
      if (const ContextScope scope(context_, std::nothrow); scope.entered()) {
        CudaEvent::deleter_type()(event_);
      }
    }
  }

  void attach(std::unique_ptr<Device>& device) const override {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    if (!device) {
      device = std::make_unique<CudaDevice>(context_);
    }
    if (const int first = static_cast<CudaDevice&>(*device).gpu(); first != context_.gpu) {
      refuse("the current GPU is ", context_.gpu, ", but the communicator's first call was on GPU ",
             first);
    }
  }

  bool reached() const override {
    const ContextScope scope(context_);
    return isComplete(cudaEventQuery(event_));
  }

 private:
  Context context_;
  cudaEvent_t event_ = nullptr;
  std::exception_ptr failure_;
};

std::shared_ptr<StreamMark> markStream(void* stream) {
  return std::make_shared<CudaMark>(static_cast<cudaStream_t>(stream));
}

}  // namespace
}  // namespace detail

Collectives cuda::on(Communicator& communicator, cudaStream_t stream) {
  return detail::Adapter::on(communicator, {detail::markStream, stream});
}

}  // namespace allfold
