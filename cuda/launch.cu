#include <allfold/cuda.h>
#include <allfold/detail/cuda_kernels.h>

#include <algorithm>
#include <optional>

#include "base/device.h"
#include "launch.h"
#include "reduce/reducer.h"
#include "status.h"
#include "view/layout.h"

namespace allfold::detail {
namespace {

static_assert(cuda::kMaxSources == StridedFold::kMaxSources &&
              Device::kMaxSources == StridedFold::kMaxSources);

// The vector kernel gets a block for each tile, up to this many, so that the GPU balances the load
// itself. The strided kernel has more to set up, so its threads take several elements each.
constexpr size_t kMostVectorBlocks = size_t{1} << 20;
constexpr size_t kElementsPerThread = 4;

unsigned blocksFor(size_t items, size_t perThread) {
  const size_t perBlock = perThread * kBlockThreads;
  return static_cast<unsigned>(
      std::clamp<size_t>((items + perBlock - 1) / perBlock, 1, kMostVectorBlocks));
}

std::byte* bytesOf(const Operand& operand) {
  return static_cast<std::byte*>(const_cast<void*>(operand.data));
}

bool isStrided(const Operand& operand) {
  return operand.layout != nullptr && !operand.layout->isContiguous();
}

/// The bitwise OR of the operand's address and strides. Its lowest set bit is the alignment that
/// all its rows are sure to have.
size_t addressBits(const Operand& operand) {
  size_t bits = addressOf(operand.data);
  if (isStrided(operand)) {
    for (const Layout::Dimension& dimension : operand.layout->outer()) {
      bits |= static_cast<size_t>(dimension.stride);
    }
  }
  return bits;
}

/// Describes the operand's layout as elements of `size` bytes. The strides are in bytes.
Strides stridesOf(const Operand& operand, size_t size) {
  Strides shape;
  const auto add = [&](size_t count, ptrdiff_t stride) {
    shape.sizes[shape.dimensions] = FastDivmod<size_t>(count);
    shape.strides[shape.dimensions++] = stride;
  };
  if (!isStrided(operand)) {
    add(size_t{1} << 63, static_cast<ptrdiff_t>(size));  // One endless row.
    return shape;
  }
  if (operand.layout->runBytes() > size) {
    add(operand.layout->runBytes() / size, static_cast<ptrdiff_t>(size));
  }
  for (const Layout::Dimension& dimension : operand.layout->outer()) {
    add(dimension.size, dimension.stride);
  }
  return shape;
}

bool sameShape(const Operand& a, const Operand& b) {
  if (!isStrided(a) || !isStrided(b)) {
    return isStrided(a) == isStrided(b);
  }
  return a.layout->runBytes() == b.layout->runBytes() &&
         std::ranges::equal(a.layout->outer(), b.layout->outer());
}

StridedFold describeStrided(const Operand& out, std::span<const Operand> sources, size_t count,
                            size_t size) {
  StridedFold job;
  job.out = bytesOf(out);
  job.count = count;
  job.shapes[0] = stridesOf(out, size);
  std::array<const Operand*, StridedFold::kMaxShapes> shaped{&out};
  size_t bits = addressBits(out);
  for (const Operand& source : sources) {
    size_t shape = 0;
    while (shape < shaped.size() && shaped[shape] != nullptr &&
           !sameShape(*shaped[shape], source)) {
      ++shape;
    }
    if (shape == shaped.size()) {
      refuse("the views have more than ", shaped.size(), " different shapes");
    }
    if (shaped[shape] == nullptr) {
      shaped[shape] = &source;
      job.shapes[shape] = stridesOf(source, size);
    }
    job.shapeOf[job.sourceCount] = static_cast<uint8_t>(shape);
    job.sources[job.sourceCount++] = bytesOf(source);
    bits |= addressBits(source);
  }
  job.aligned = bits % elementAlignment(size) == 0;
  return job;
}

std::optional<VectorFold> describeVectors(const Operand& out, std::span<const Operand> sources,
                                          size_t count, size_t size) {
  const size_t phase = addressOf(out.data) % kVectorBytes;
  const auto inPhase = [&](const Operand& operand) {
    return !isStrided(operand) && addressOf(operand.data) % kVectorBytes == phase;
  };
  if (kVectorBytes % size != 0 || phase % size != 0 || sources.size() > VectorFold::kMaxSources ||
      isStrided(out) || !std::ranges::all_of(sources, inPhase)) {
    return std::nullopt;
  }
  const size_t lanes = kVectorBytes / size;
  const size_t head = std::min((kVectorBytes - phase) / size % lanes, count);
  VectorFold job{bytesOf(out),
                 {},
                 static_cast<int>(sources.size()),
                 static_cast<unsigned>(head),
                 static_cast<unsigned>((count - head) % lanes),
                 (count - head) / lanes};
  std::ranges::transform(sources, job.sources, bytesOf);
  return job;
}

cudaError_t launch(const Reduction& reduction, const DeviceFold& fold) {
  using enum DataType;
  if (const Custom* custom = Reducer::customOf(reduction)) {
    return static_cast<cudaError_t>(custom->launch(fold));
  }
  const DataType type = reduction.type().value_or(uint8);
  const bool integer = type <= uint64 || type == boolean;
  const auto launcher = sizeOf(type) <= 2 ? (integer ? launchShortInteger : launchSmallFloat)
                                          : (integer ? launchLongInteger : launchLargeFloat);
  const DefaultFloatModes modes;  // The launcher rounds the factors on the host.
  return launcher(type, reduction.op().value_or(Op::sum), fold);
}

}  // namespace

void enqueueFold(const Operand& out, std::span<const Operand> sources,
                 std::span<const double> factors, size_t count, const Reduction& reduction,
                 cudaStream_t stream) {
  const size_t size = reduction.elementSize();
  DeviceFold fold{nullptr, nullptr, sources.size(), factors.data(), 0, stream};
  if (const auto vectors = describeVectors(out, sources, count, size)) {
    fold.vectors = &*vectors;
    fold.blocks = blocksFor(vectors->vectors, sources.size() == 2 ? kVectorsPerThread<2> : 1);
    checkCuda(launch(reduction, fold), "launch a fold");
  } else {
    const StridedFold strided = describeStrided(out, sources, count, size);
    fold.strided = &strided;
    fold.blocks = blocksFor(count, kElementsPerThread);
    checkCuda(launch(reduction, fold), "launch a fold");
  }
}

void enqueueCopy(const Operand& to, const Operand& from, size_t count, size_t elementSize,
                 cudaStream_t stream) {
  if (!isStrided(to) && !isStrided(from)) {
    checkCuda(cudaMemcpyAsync(bytesOf(to) + to.first * elementSize,
                              bytesOf(from) + from.first * elementSize, count * elementSize,
                              cudaMemcpyDefault, stream),
              "start a copy");
    return;
  }
  size_t bits = count * elementSize;
  for (const Operand& side : {to, from}) {
    bits |= addressBits(side) | side.first * elementSize |
            (isStrided(side) ? side.layout->runBytes() : 0);
  }
  const size_t word = elementAlignment(bits);
  StridedFold job = describeStrided(to, {&from, 1}, count * elementSize / word, word);
  job.outFirst = to.first * elementSize / word;
  job.sourceFirst = from.first * elementSize / word;
  checkCuda(launchCopy(word, {nullptr, &job, 1, nullptr, blocksFor(job.count, kElementsPerThread),
                              stream}),
            "launch a copy");
}

}  // namespace allfold::detail
