// The public folds: argument checks in front of the kernels.
#include <allfold/cuda.h>

#include <vector>

#include "base/buffer_checks.h"
#include "base/device.h"
#include "base/device_pointer.h"
#include "context.h"
#include "launch.h"
#include "reduce/reducer.h"
#include "view/layout.h"

namespace allfold::cuda {
namespace {

using namespace detail;

// A program that links this library has GPU pointers, so calls on host buffers check that they are
// not given one.
[[gnu::constructor]] void watchForDevicePointers() {
  findCudaDriver(true);
}

/// Returns the size of an element.
size_t checkReduction(const Reduction& reduction, size_t sourceCount) {
  if (sourceCount == 0 || sourceCount > kMaxSources) {
    refuse("a fold on the GPU has 1 to ", kMaxSources, " sources, not ", sourceCount);
  }
  if (const Custom* custom = Reducer::customOf(reduction); custom != nullptr && !custom->launch) {
    refuse("the reducer '", custom->name, "' has no kernel; use cuda::registerReducer");
  }
  return Reducer::of(reduction, sourceCount).elementSize;
}

void enqueue(const Operand& out, std::span<const Operand> sources, size_t count,
             const Reduction& reduction, cudaStream_t stream) {
  if (count == 0) {
    return;
  }
  const ContextScope scope(callersContext(stream));
  checkOnDevice(out.data, "output");
  for (const Operand& source : sources) {
    if (source.data != out.data) {
      checkOnDevice(source.data, "input");
    }
  }
  std::array<double, kMaxSources> factors{};
  factors.fill(reduction.factor());
  enqueueFold(out, sources, factors, count, reduction, stream);
}

}  // namespace

void fold(Output output, std::span<const void* const> sources, size_t count,
          const Reduction& reduction, cudaStream_t stream) try {
  checkType(output.pointee, reduction);
  const void* out = output.data;
  const size_t bytes = checkedBytes(count, checkReduction(reduction, sources.size()));
  checkBuffer(out, bytes, "output");
  std::array<Operand, kMaxSources> operands{};
  for (size_t i = 0; i < sources.size(); ++i) {
    checkBuffer(sources[i], bytes, "input");
    checkOverlap(sources[i], bytes, out, bytes, sources[i] == out);
    operands[i].data = sources[i];
  }
  enqueue({output.data}, std::span(operands).first(sources.size()), count, reduction, stream);
} catch (const std::bad_alloc&) {
  throw currentError();
}

void fold(const OutputView& out, std::span<const View<const void>> sources,
          const Reduction& reduction, cudaStream_t stream) try {
  checkType(out.pointee, reduction);
  const size_t size = checkReduction(reduction, sources.size());
  const Layout output(out.data, out.shape, size, "output");
  const std::vector<Layout> inputs = output.checkSources(sources);
  std::vector<Operand> operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands[i] = {sources[i].data, &inputs[i]};
  }
  enqueue({out.data, &output}, operands, output.count(), reduction, stream);
} catch (const std::bad_alloc&) {
  throw currentError();
}

}  // namespace allfold::cuda
