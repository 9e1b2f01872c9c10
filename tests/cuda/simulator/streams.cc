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

struct CUstream_st {
  std::deque<std::function<void()>> work;
  size_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
  std::shared_ptr<CUstream_st> self;  // Its events may outlive it.
};

struct CUevent_st {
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

int captures = 0;

CUstream_st& resolve(cudaStream_t stream) {
  static CUstream_st byDefault{.work{}, .capture{}, .self{&byDefault, [](CUstream_st*) {}}};
  return stream != nullptr ? *stream : byDefault;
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

cudaError_t enqueue(cudaStream_t handle, const std::function<void()>& work) {
  return call([&] {
    CUstream_st& stream = resolve(handle);
    if (stream.capture) {
      stream.capture->work.push_back(work);
      return cudaSuccess;
    }
    stream.work.push_back(work);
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
  const auto* first = static_cast<const char*>(arguments);
  // Backwards, so that no result can rest on the order of threads.
  return enqueue(config.stream, [=, copy = std::vector(first, first + bytes)] {
    gridDim.x = static_cast<unsigned>(std::min<size_t>(config.gridDim.x, controls().blocksAtMost));
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) {
      for (threadIdx.x = config.blockDim.x; threadIdx.x-- > 0;) {
        thread(copy.data());
      }
    }
  });
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const bool toHost = typeOf(to) != cudaMemoryTypeDevice;
  return enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    controls().bytesCopiedToHost += toHost ? bytes : 0;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return enqueue(stream, [=] { function(argument); });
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
  const std::scoped_lock lock(mutex());
  drain(*stream);
  const auto last = std::move(stream->self);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([=] {
    drain(resolve(stream));
    return isCapturing() ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([=] {
    *event = new CUevent_st;
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([=] {
    const CUstream_st& queue = resolve(stream);
    *event = {queue.self, queue.done + queue.work.size()};
    return cudaSuccess;
  });
}

// Only the third poll runs the work, and only what lies before the event in its own stream.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call([=] {
    if (isCapturing()) {
      return cudaErrorStreamCaptureUnsupported;
    }
    if (event->stream && ++event->polls >= 3) {
      runUntil(*event->stream, event->after);
    }
    return !event->stream || event->stream->done >= event->after ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = resolve(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return call([] { return cudaSuccess; });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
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
  return enqueue(stream, [all = executable->work] {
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
