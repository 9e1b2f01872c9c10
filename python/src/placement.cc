#include "placement.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#ifdef ALLFOLD_HAS_CUDA
#include <allfold/cuda.h>

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <map>

#include "cuda/support.h"
#endif

namespace allfold::pytorch {

Placement::Placement(c10::Device tensors, c10::Device working)
    : tensors_(tensors), working_(working) {
  if (!tensors.is_cpu()) {
    inputsReady_ = std::make_shared<c10::Event>(tensors.type());
    inputsReady_->record(c10::impl::VirtualGuardImpl(tensors.type()).getStream(tensors));
  }
}

void Placement::bindThread() const {
  if (!tensors_.is_cpu()) {
    c10::impl::VirtualGuardImpl(tensors_.type()).setDevice(tensors_);
  }
}

#ifdef ALLFOLD_HAS_CUDA

namespace {

// Each thread keeps one stream for each GPU, because torch's allocator reuses a staging tensor only
// on the stream that allocated it.
c10::cuda::CUDAStream ownStream(c10::Device device) {
  thread_local std::map<c10::DeviceIndex, c10::cuda::CUDAStream> streams;
  if (!streams.contains(device.index())) {
    streams.emplace(device.index(), c10::cuda::getStreamFromPool(true, device.index()));
  }
  return streams.at(device.index());
}

}  // namespace

bool Placement::builtForCuda() {
  return true;
}

bool Placement::kernelsRunOn(int gpu) {
  return detail::kernelsRunOn(gpu);
}

// The call runs on allfold's own streams, so that an asynchronous call does not wait for the
// caller's later work.
void Placement::run(Communicator& communicator, c10::function_ref<void(Collectives&)> call) const {
  if (tensors_.is_cpu()) {
    call(communicator);
    return;
  }
  // The two streams are usually the same. If they differ, torch's copies between the two GPUs
  // synchronise them.
  const c10::cuda::CUDAStream tensorStream = ownStream(tensors_);
  const c10::cuda::CUDAStream workingStream = ownStream(working_);
  const c10::cuda::CUDAStreamGuard onTensorStream(tensorStream);
  const c10::cuda::CUDAStreamGuard onWorkingStream(workingStream);
  const c10::cuda::CUDAStreamCaptureModeGuard besideCaptures(cudaStreamCaptureModeRelaxed);
  inputsReady_->block(tensorStream);
  auto&& onGpu = cuda::on(communicator, workingStream.stream());
  call(onGpu);
  workingStream.synchronize();  // For torch's copies out of staging tensors.
  if (tensorStream != workingStream) {
    tensorStream.synchronize();
  }
}

#else

bool Placement::builtForCuda() {
  return false;
}

bool Placement::kernelsRunOn(int /*gpu*/) {
  return false;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is not static with CUDA.
void Placement::run(Communicator& communicator, c10::function_ref<void(Collectives&)> call) const {
  call(communicator);
}

#endif

}  // namespace allfold::pytorch
