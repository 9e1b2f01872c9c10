// Turns checked buffers into one kernel launch.
#pragma once

#include <allfold/types.h>

#include <cuda_runtime_api.h>

#include <span>

namespace allfold::detail {

struct DeviceFold;
struct Operand;

// Each launcher handles the types in its name. `op` must be supported for `type`.
cudaError_t launchShortInteger(DataType type, Op op, const DeviceFold& fold);
cudaError_t launchLongInteger(DataType type, Op op, const DeviceFold& fold);
cudaError_t launchSmallFloat(DataType type, Op op, const DeviceFold& fold);
cudaError_t launchLargeFloat(DataType type, Op op, const DeviceFold& fold);

/// Copies the one source of a StridedFold, in words of 1, 2, 4, 8 or 16 bytes.
cudaError_t launchCopy(size_t wordBytes, const DeviceFold& fold);

/// Loads one kernel into the current context without running it. All kernels are built for the same
/// GPUs, so if this one loads, the others do.
cudaError_t loadOneKernel();

/// Operand::first must be 0 in every operand. `factors` has one entry for each source.
void enqueueFold(const Operand& out, std::span<const Operand> sources,
                 std::span<const double> factors, size_t count, const Reduction& reduction,
                 cudaStream_t stream);

void enqueueCopy(const Operand& to, const Operand& from, size_t count, size_t elementSize,
                 cudaStream_t stream);

}  // namespace allfold::detail
