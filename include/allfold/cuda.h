// allfold on GPU memory. Results are bitwise identical to those on host memory. Link allfold::cuda.
// This header does not need nvcc.
//
// A call works in the thread's current CUDA context, or in the stream's context if the thread has
// none, and leaves the thread's context unchanged. Buffers must be device or managed memory that
// this context can reach, and streams must belong to it. Other buffers or streams, and any failure
// of CUDA, throw allfold::Error.
#pragma once

#include <allfold/communicator.h>
#include <allfold/reduce.h>

#include <cuda_runtime_api.h>

#include <array>

namespace allfold::cuda {

inline constexpr size_t kMaxSources = 64;

/// As allfold::fold, for up to kMaxSources sources. It adds one kernel to `stream`, and neither
/// waits nor allocates on the GPU, so a CUDA graph can capture it. Thread-safe.
ALLFOLD_API void fold(detail::Output output, std::span<const void* const> sources, size_t count,
                      const Reduction& reduction, cudaStream_t stream);

template <Element T>
void fold(T* out, std::initializer_list<const std::type_identity_t<T>*> sources, size_t count,
          Op op, cudaStream_t stream) {
  fold(out, {reinterpret_cast<const void* const*>(sources.begin()), sources.size()}, count,
       Reduction(dataTypeOf<T>, op), stream);
}

/// Folds strided views. Together, the views may have up to 6 different shapes.
ALLFOLD_API void fold(const detail::OutputView& out, std::span<const View<const void>> sources,
                      const Reduction& reduction, cudaStream_t stream);

/// inOut[i] = inOut[i] op in[i], in the form of Gloo's device functions.
template <Element T, Op kOp>
void accumulate(T* inOut, const T* in, size_t count, cudaStream_t stream) {
  fold(inOut, {inOut, in}, count, kOp, stream);
}

/// The communicator's collectives, for GPU buffers on every rank:
///
///     allfold::cuda::on(comm, stream).allreduce(in, out, count, allfold::Op::sum);
///
/// A call starts after the work that is in `stream` when the call is made. Once the call has
/// returned, or its Request has finished, any stream may use the output. Because the host waits for
/// the call, a CUDA graph cannot capture it. A communicator stays bound to the GPU and context of
/// its first call on GPU memory.
ALLFOLD_API Collectives on(Communicator& communicator, cudaStream_t stream);

}  // namespace allfold::cuda
