#include "placement.h"

#ifdef ALLFOLD_HAS_CUDA
#include <allfold/cuda.h>

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <map>
#endif

namespace allfold::pytorch {

#ifdef ALLFOLD_HAS_CUDA

bool Placement::supports(c10::Device device) {
  return device.is_cpu() || device.is_cuda();
}

Placement::Placement(c10::Device device) : device_(device) {
  if (device.is_cuda()) {
    inputsReady_ = std::make_shared<c10::Event>(c10::kCUDA);
    inputsReady_->record(c10::cuda::getCurrentCUDAStream(device.index()));
  }
}

// On a stream of its own, so that an asynchronous call does not wait for the caller's later work.
void Placement::run(Communicator& communicator,
                    const std::function<void(Collectives&)>& call) const {
  if (device_.is_cpu()) {
    call(communicator);
    return;
  }
  // Always the same one, since torch's allocator reuses a staging tensor only on its own stream.
  thread_local std::map<c10::DeviceIndex, c10::cuda::CUDAStream> streams;
  if (!streams.contains(device_.index())) {
    streams.emplace(device_.index(), c10::cuda::getStreamFromPool(true, device_.index()));
  }
  const c10::cuda::CUDAStream stream = streams.at(device_.index());
  const c10::cuda::CUDAStreamGuard guard(stream);
  const c10::cuda::CUDAStreamCaptureModeGuard besideCaptures(cudaStreamCaptureModeRelaxed);
  inputsReady_->block(stream);
  auto&& onGpu = cuda::on(communicator, stream.stream());
  call(onGpu);
  stream.synchronize();  // For torch's copies out of staging tensors.
}

#else

bool Placement::supports(c10::Device device) {
  return device.is_cpu();
}

Placement::Placement(c10::Device device) : device_(device) {}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is not static with CUDA.
void Placement::run(Communicator& communicator,
                    const std::function<void(Collectives&)>& call) const {
  call(communicator);
}

#endif

}  // namespace allfold::pytorch
