// cuda::on(): CUDA behind the core's Device and StreamMark.
#include <allfold/cuda.h>

#include <algorithm>
#include <bit>
#include <exception>

#include "comm/adapter.h"
#include "handles.h"
#include "launch.h"
#include "workspaces.h"

namespace allfold {
namespace detail {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int gpu) : gpu_(gpu) {
    const CurrentGpu current(gpu_);
    std::ranges::generate(queues_, makeStream);
    std::ranges::generate(marks_, makeEvent);
  }

  ~CudaDevice() override {
    if (workspace_ != nullptr) {
      returnWorkspace(gpu_, workspace_);
    }
  }

  int gpu() const { return gpu_; }

  void checkPointer(const void* pointer, const char* role) const override {
    const CurrentGpu current(gpu_);
    checkOnDevice(pointer, role);
  }

  std::byte* pinned(size_t bytes) override {
    if (bytes > pinnedBytes_) {
      const CurrentGpu current(gpu_);
      void* memory = nullptr;
      checkCuda(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "allocate pinned memory");
      pinned_.reset(memory);
      pinnedBytes_ = bytes;
    }
    return static_cast<std::byte*>(pinned_.get());
  }

  std::byte* workspace() override {
    if (workspace_ == nullptr) {
      const CurrentGpu current(gpu_);
      workspace_ = takeWorkspace(gpu_);
    }
    return workspace_;
  }

  Handle share() override {
    const CurrentGpu current(gpu_);
    cudaIpcMemHandle_t handle{};
    checkCuda(cudaIpcGetMemHandle(&handle, workspace()), "share its memory");
    return std::bit_cast<Handle>(handle);
  }

  const std::byte* open(const Handle& handle) override {
    const CurrentGpu current(gpu_);
    return openWorkspace(gpu_, handle);
  }

  void copy(Queue queue, const Operand& to, const Operand& from, size_t count,
            size_t elementSize) override {
    const CurrentGpu current(gpu_);
    enqueueCopy(to, from, count, elementSize, queues_[queue].get());
  }

  void fold(void* out, std::span<const void* const> sources, std::span<const double> factors,
            size_t count, const Reduction& reduction) override {
    const CurrentGpu current(gpu_);
    std::array<Operand, kMaxSources> operands{};
    std::ranges::transform(sources, operands.begin(), [](const void* in) { return Operand{in}; });
    enqueueFold({out}, std::span(operands).first(sources.size()), factors, count, reduction,
                queues_[kInbound].get());
  }

  void mark(Queue queue, size_t mark) override {
    const CurrentGpu current(gpu_);
    checkCuda(cudaEventRecord(marks_[mark].get(), queues_[queue].get()), "record an event");
  }

  bool reached(size_t mark) override {
    const CurrentGpu current(gpu_);
    return hasHappened(marks_[mark]);
  }

  // The call has an error to report already, and a queue that has failed does no more work.
  void abandon() noexcept override {
    for (const CudaStream& queue : queues_) {
      if (cudaStreamSynchronize(queue.get()) != cudaSuccess) {
        cudaGetLastError();
      }
    }
    workspace_ = nullptr;
  }

 private:
  int gpu_;
  std::array<CudaStream, 2> queues_;
  std::array<CudaEvent, kMarks> marks_;
  PinnedMemory pinned_;
  size_t pinnedBytes_ = 0;
  std::byte* workspace_ = nullptr;
};

class CudaMark final : public StreamMark {
 public:
  // A failure waits for attach(), from where all ranks learn of it.
  explicit CudaMark(cudaStream_t stream) {
    CurrentGpu::isCallers = true;
    try {
      checkCuda(cudaGetDevice(&gpu_), "find the current GPU");
      cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
      checkCuda(cudaStreamIsCapturing(stream, &capture), "inspect the stream");
      if (capture != cudaStreamCaptureStatusNone) {
        refuse("the stream is being captured, and a graph cannot hold a collective");
      }
      event_ = makeEvent();
      checkCuda(cudaEventRecord(event_.get(), stream), "record an event in the stream");
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }

  void attach(std::unique_ptr<Device>& device) const override {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    if (!device) {
      device = std::make_unique<CudaDevice>(gpu_);
    }
    if (const int first = static_cast<CudaDevice&>(*device).gpu(); first != gpu_) {
      refuse("the current GPU is ", gpu_, ", but the communicator's first call was on GPU ", first);
    }
  }

  bool reached() const override {
    const CurrentGpu current(gpu_);
    return hasHappened(event_);
  }

 private:
  int gpu_ = 0;
  CudaEvent event_;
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
