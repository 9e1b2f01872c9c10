#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "state.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA chose these names.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  CUcontext context = &simulator::currentContext();
  std::deque<std::function<void()>> work;
  size_t done = 0;
  unsigned polls = 0;
  std::unique_ptr<CUgraph_st> capture;
  std::shared_ptr<CUstream_st> self;  // Until it is destroyed. Its events may outlive that.
};

struct CUevent_st {
  CUcontext context = &simulator::currentContext();
  std::shared_ptr<CUstream_st> stream;
  size_t after = 0;
  unsigned polls = 0;
};
// NOLINTEND(readability-identifier-naming)

dim3 gridDim;
dim3 blockIdx;
dim3 threadIdx;

namespace simulator {
namespace {

enum class Work : uint8_t { copy, kernel, hostFunction };

int captures = 0;

CUstream_st& resolve(cudaStream_t stream) {
  if (stream != nullptr) {
    return *stream;
  }
  std::shared_ptr<CUstream_st>& byDefault = currentContext().defaultStream;
  if (!byDefault) {
    byDefault = std::make_shared<CUstream_st>();
  }
  return *byDefault;
}

void runUntil(CUstream_st& stream, size_t done) {
  if (stream.done < done) {
    withDeviceMemory([&] {
      for (; stream.done < done; ++stream.done, stream.work.pop_front()) {
        stream.work.front()();
      }
    });
  }
}

void drain(CUstream_st& stream) {
  runUntil(stream, stream.done + stream.work.size());
}

// Only the third poll runs the work, and only that of the one stream.
cudaError_t poll(CUstream_st& stream, size_t done, unsigned& polls) {
  if (isCapturing()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  if (++polls >= 3 && !controls().stalled) {
    runUntil(stream, done);
  }
  return stream.done >= done ? cudaSuccess : cudaErrorNotReady;
}

template <typename Function>
cudaError_t enqueue(cudaStream_t handle, Work kind, const Function& work) {
  return call([&] {
    CUstream_st& stream = resolve(handle);
    if (kind == Work::kernel && stream.context != &currentContext()) {
      return cudaErrorInvalidResourceHandle;
    }
    if (kind == Work::kernel && kernelError() != cudaSuccess) {
      return kernelError();
    }
    if (stream.capture) {
      stream.capture->work.emplace_back(work);
      return cudaSuccess;
    }
    stream.work.emplace_back(work);
    if (controls().eager) {
      drain(stream);
    }
    return cudaSuccess;
  });
}

thread_local cudaStreamCaptureMode captureMode = cudaStreamCaptureModeGlobal;

}  // namespace

bool isCapturing() {
  return captures > 0 && captureMode == cudaStreamCaptureModeGlobal;
}

cudaError_t launch(const cudaLaunchConfig_t& config, void (*thread)(const void*),
                   const void* arguments, size_t bytes) {
  if (config.gridDim.x == 0 || config.blockDim.x == 0 || config.blockDim.x > 1024) {
    return cudaErrorInvalidValue;
  }
  const auto copy = [&] {
    const Lock lock;
    const auto* first = static_cast<const char*>(arguments);
    return std::make_shared<std::vector<char>>(first, first + bytes);
  }();
  // Backwards, so that no result can rest on the order of threads.
  const auto grid = [=] {
    gridDim.x = static_cast<unsigned>(std::min<size_t>(config.gridDim.x, controls().blocksAtMost));
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) {
      for (threadIdx.x = config.blockDim.x; threadIdx.x-- > 0;) {
        thread(copy->data());
      }
    }
  };
  return enqueue(config.stream, Work::kernel, [=] { asKernel(grid); });
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return call(kernelError);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (controls().beforeCopy) {
    controls().beforeCopy();
  }
  const bool toHost = typeOf(to) != cudaMemoryTypeDevice;
  return enqueue(stream, Work::copy, [=] {
    std::memcpy(to, from, bytes);
    controls().bytesCopiedToHost += toHost ? bytes : 0;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return enqueue(stream, Work::hostFunction, [=] { function(argument); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = *greatest = 0;
  return call([] { return cudaSuccess; });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                         int /*priority*/) {
  return call([=] {
    const auto made = std::make_shared<CUstream_st>();
    made->self = made;
    *stream = made.get();
    return cudaSuccess;
  });
}

// As on a GPU, work that is queued still runs.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock;
  currentContext();
  drain(*stream);
  const auto last = std::move(stream->self);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([=] {
    ++controls().blockingCalls;
    drain(resolve(stream));
    return isCapturing() ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call([=] {
    CUstream_st& queue = resolve(stream);
    const cudaError_t status = poll(queue, queue.done + queue.work.size(), queue.polls);
    queue.polls = status == cudaSuccess ? 0 : queue.polls;
    return status;
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = stream != nullptr ? stream->context : topContext();
  return *context != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([=] {
    *event = new CUevent_st;
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Lock lock;
  currentContext();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([=] {
    CUstream_st& queue = resolve(stream);
    if (event->context != queue.context) {
      return cudaErrorInvalidResourceHandle;
    }
    *event = {queue.context, queue.shared_from_this(), queue.done + queue.work.size()};
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call([=] {
    return event->stream ? poll(*event->stream, event->after, event->polls) : cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call([=] {
    *status = resolve(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  const Lock lock;
  currentContext();
  std::swap(*mode, captureMode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->capture = std::make_unique<CUgraph_st>();
  ++captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  --captures;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph) {
  *executable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return enqueue(stream, Work::kernel, [all = executable->work] {
    for (const auto& work : all) {
      work();
    }
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(executable);
}
