// The CUDA kernels, for built-in and custom reducers alike. Not for direct use.
//
// A reducer R has the types Element and Accumulator, and the functions load(element, source),
// combine(a, b) and finish(total). It may also have combineWords(a, b), which does all three steps
// on the elements packed in one 32-bit word from each of two sources. A kernel's body takes its
// position in the grid as an argument, so that the host can run it too.
#pragma once

#include <allfold/index.h>

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDA_ARCH__
#define ALLFOLD_UNROLL _Pragma("unroll")
#else
#define ALLFOLD_UNROLL
#endif

// Device code cannot call std::array's members.
// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace allfold::detail {

inline constexpr unsigned kBlockThreads = 256;
inline constexpr size_t kVectorBytes = 16;

/// How many vectors a thread loads from each source at a time. This keeps 64 to 128 bytes in flight
/// in each thread's registers.
template <int kSources>
inline constexpr unsigned kVectorsPerThread = kSources == 2 ? 2 : 1;

struct Thread {
  size_t block;
  size_t blocks;
  unsigned index;
};

/// A fold of contiguous buffers that all reach a 16-byte boundary after the same `head` elements.
/// Then come `vectors` 16-byte vectors, and `tail` more elements.
struct VectorFold {
  static constexpr int kMaxSources = 8;

  std::byte* out;
  const std::byte* sources[kMaxSources];
  int sourceCount;
  unsigned head;
  unsigned tail;
  size_t vectors;
};

struct Strides {
  /// One more than a view's 8 dimensions, because a copy splits elements into words.
  static constexpr int kMaxDimensions = 9;

  int dimensions = 0;
  FastDivmod<size_t> sizes[kMaxDimensions];  // From the innermost out.
  ptrdiff_t strides[kMaxDimensions]{};       // In bytes.

  /// The byte offset of element `column` in row `row`. A row runs along the innermost dimension.
  ALLFOLD_HOST_DEVICE ptrdiff_t offsetOf(size_t row, size_t column) const {
    ptrdiff_t offset = static_cast<ptrdiff_t>(column) * strides[0];
    for (int i = 1; i < dimensions; ++i) {
      const Divmod<size_t> next = sizes[i].divmod(row);
      offset += static_cast<ptrdiff_t>(next.remainder) * strides[i];
      row = next.quotient;
    }
    return offset;
  }
};

/// A fold of any buffers that do not qualify as a VectorFold, such as strided or misaligned ones.
struct StridedFold {
  static constexpr int kMaxSources = 64;
  static constexpr int kMaxShapes = 6;  // So that a kernel's arguments stay within 4 KiB.

  std::byte* out = nullptr;
  const std::byte* sources[kMaxSources]{};
  uint8_t shapeOf[kMaxSources]{};  // Each source's index in `shapes`. The output uses shapes[0].
  Strides shapes[kMaxShapes];
  int sourceCount = 0;
  bool aligned = false;  // Whether every element lies at a multiple of elementAlignment().
  size_t outFirst = 0;
  size_t sourceFirst = 0;
  size_t count = 0;
};

/// The parameters of one kernel launch, which runs either the job in `vectors` or the one in
/// `strided`.
struct DeviceFold {
  const VectorFold* vectors;
  const StridedFold* strided;
  size_t sourceCount;
  const double* factors;  // The factor of each source, for a scaled sum.
  unsigned blocks;
  cudaStream_t stream;
};

/// The alignment at which an element of `size` bytes can be moved with the widest possible
/// accesses: the largest power of two that divides `size`, up to 16.
ALLFOLD_HOST_DEVICE constexpr size_t elementAlignment(size_t size) {
  return size % kVectorBytes == 0 ? kVectorBytes : size & (~size + 1);
}

template <typename T>
struct alignas(elementAlignment(sizeof(T))) [[gnu::may_alias]] Bits {
  std::conditional_t<sizeof(T) % 4 == 0, uint32_t,
                     std::conditional_t<sizeof(T) % 2 == 0, uint16_t, uint8_t>>
      words[sizeof(T) / (sizeof(T) % 4 == 0   ? 4
                         : sizeof(T) % 2 == 0 ? 2
                                              : 1)];
};

/// Room for a T, which need not have a default constructor.
template <typename T>
union Slot {
  ALLFOLD_HOST_DEVICE Slot() {}  // NOLINT(modernize-use-equals-default)
  T value;
};

template <typename T, typename From>
ALLFOLD_HOST_DEVICE T fromBits(const From& from, size_t index = 0) {
  Slot<T> slot;
  memcpy(static_cast<void*>(&slot.value), reinterpret_cast<const char*>(&from) + index * sizeof(T),
         sizeof(T));
  return slot.value;
}

template <typename T, int kLanes>
struct Lanes {
  Slot<T> lanes[kLanes];
};

/// Folds up to kWidth sources, starting at kFirst, in every lane. It follows the fixed reduction
/// order, and leaves out the sources from `count` on.
template <int kLanes, int kFirst, int kWidth, typename R, typename Packed>
ALLFOLD_HOST_DEVICE Lanes<typename R::Accumulator, kLanes> foldTree(const R& reducer,
                                                                    const Packed* in, int count) {
  if constexpr (kWidth == 1) {
    Lanes<typename R::Accumulator, kLanes> loaded;
    ALLFOLD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      loaded.lanes[i].value = reducer.load(fromBits<typename R::Element>(in[kFirst], i), kFirst);
    }
    return loaded;
  } else {
    auto left = foldTree<kLanes, kFirst, kWidth / 2>(reducer, in, count);
    if (kFirst + kWidth / 2 < count) {
      const auto right = foldTree<kLanes, kFirst + kWidth / 2, kWidth / 2>(reducer, in, count);
      ALLFOLD_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        left.lanes[i].value = reducer.combine(left.lanes[i].value, right.lanes[i].value);
      }
    }
    return left;
  }
}

/// Folds one `Packed` from each source. `Packed` holds one element or a vector of them.
template <int kSources, typename R, typename Packed>
ALLFOLD_HOST_DEVICE Packed foldPacked(const R& reducer, const Packed* in, int count) {
  using Element = R::Element;
  constexpr int kLanes = sizeof(Packed) / sizeof(Element);  // NOLINT(bugprone-sizeof-expression)
  Packed result;
  if constexpr (kSources == 2 && kLanes > 1 && requires { reducer.combineWords(0U, 0U); }) {
    result = {reducer.combineWords(in[0].x, in[1].x), reducer.combineWords(in[0].y, in[1].y),
              reducer.combineWords(in[0].z, in[1].z), reducer.combineWords(in[0].w, in[1].w)};
  } else {
    const auto totals = foldTree<kLanes, 0, kSources>(reducer, in, count);
    ALLFOLD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      const Element element = reducer.finish(totals.lanes[i].value);
      memcpy(reinterpret_cast<char*>(&result) + i * sizeof(Element), &element, sizeof(Element));
    }
  }
  return result;
}

/// Folds up to kCount values, kBlockThreads values apart, at byte offsets from `offset` to before
/// `end`. All the loads come first, so that they are in flight together.
template <int kSources, unsigned kCount, typename Packed, typename R>
ALLFOLD_HOST_DEVICE void foldAt(const R& reducer, const VectorFold& job, size_t offset,
                                size_t end) {
  constexpr size_t kApart = kBlockThreads * sizeof(Packed);
  const int count = kSources == 2 ? 2 : job.sourceCount;
  Packed in[kCount][kSources]{};
  ALLFOLD_UNROLL
  for (unsigned i = 0; i < kCount; ++i) {
    ALLFOLD_UNROLL
    for (int source = 0; source < kSources; ++source) {
      if (source < count && offset + i * kApart < end) {
        in[i][source] = *reinterpret_cast<const Packed*>(job.sources[source] + offset + i * kApart);
      }
    }
  }
  ALLFOLD_UNROLL
  for (unsigned i = 0; i < kCount; ++i) {
    if (offset + i * kApart < end) {
      *reinterpret_cast<Packed*>(job.out + offset + i * kApart) =
          foldPacked<kSources>(reducer, in[i], count);
    }
  }
}

/// The body of the vector kernel. kSources is 2 for exactly two sources, or 8 for any number up to
/// 8.
template <int kSources, typename R>
ALLFOLD_HOST_DEVICE void foldVectors(const R& reducer, const VectorFold& job, Thread thread) {
  constexpr size_t kSize = sizeof(typename R::Element);
  constexpr size_t kTile = kVectorBytes * kBlockThreads * kVectorsPerThread<kSources>;
  const size_t begin = job.head * kSize;
  const size_t end = begin + job.vectors * kVectorBytes;
  for (size_t offset = begin + thread.block * kTile + thread.index * kVectorBytes; offset < end;
       offset += thread.blocks * kTile) {
    foldAt<kSources, kVectorsPerThread<kSources>, uint4>(reducer, job, offset, end);
  }
  if constexpr (kSize < kVectorBytes) {
    if (thread.block == 0 && thread.index < job.head + job.tail) {
      const size_t offset = thread.index * kSize + (thread.index < job.head ? 0 : end - begin);
      foldAt<kSources, 1, Bits<typename R::Element>>(reducer, job, offset, offset + 1);
    }
  }
}

/// Copies byte by byte. It avoids memcpy and inlining for two reasons. nvcc would merge this path
/// and the aligned one into a single access that goes byte by byte. And ptxas 13.0 mistakes the
/// store of a 16-bit float's low byte from a register for a conversion of its value, which gives
/// wrong results.
[[gnu::noinline]] ALLFOLD_HOST_DEVICE inline void copyUnaligned(void* to, const void* from,
                                                                size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) {
    static_cast<volatile uint8_t*>(to)[i] = static_cast<const volatile uint8_t*>(from)[i];
  }
}

template <typename T>
ALLFOLD_HOST_DEVICE T loadElement(const std::byte* from, bool aligned) {
  if (aligned) {
    const Bits<T> bits = *reinterpret_cast<const Bits<T>*>(from);
    return fromBits<T>(bits);
  }
  Bits<T> bits;
  copyUnaligned(&bits, from, sizeof(T));
  return fromBits<T>(bits);
}

template <typename T>
ALLFOLD_HOST_DEVICE void storeElement(std::byte* to, const T& value, bool aligned) {
  if (aligned) {
    *reinterpret_cast<Bits<T>*>(to) = fromBits<Bits<T>>(value);
  } else {
    const auto bits = fromBits<Bits<T>>(value);
    copyUnaligned(to, &bits, sizeof(T));
  }
}

/// Folds element `index` of all sources in the fixed reduction order. It works like a binary
/// counter: waiting[k] holds the fold of 2^k sources until the next 2^k are ready to be combined
/// with it.
template <typename R>
ALLFOLD_HOST_DEVICE R::Accumulator foldElement(const R& reducer, const StridedFold& job,
                                               size_t index) {
  Slot<typename R::Accumulator> waiting[6];
  static_assert(StridedFold::kMaxSources <= 1 << 6);
  for (int source = 0;; ++source) {
    const Strides& shape = job.shapes[job.shapeOf[source]];
    const Divmod<size_t> place = shape.sizes[0].divmod(index);
    auto total = reducer.load(
        loadElement<typename R::Element>(
            job.sources[source] + shape.offsetOf(place.quotient, place.remainder), job.aligned),
        source);
    const bool last = source + 1 == job.sourceCount;
    int level = 0;
    for (int bits = source; last ? bits != 0 : (bits & 1) != 0; bits >>= 1, ++level) {
      if ((bits & 1) != 0) {
        total = reducer.combine(waiting[level].value, total);
      }
    }
    if (last) {
      return total;
    }
    waiting[level].value = total;
  }
}

template <typename R>
ALLFOLD_HOST_DEVICE void foldStrided(const R& reducer, const StridedFold& job, Thread thread) {
  const size_t step = thread.blocks * kBlockThreads;
  size_t index = thread.block * kBlockThreads + thread.index;
  for (DivmodStepper<size_t> place(job.outFirst + index, step, job.shapes[0].sizes[0]);
       index < job.count; index += step, ++place) {
    storeElement(job.out + job.shapes[0].offsetOf(place.quotient(), place.remainder()),
                 reducer.finish(foldElement(reducer, job, job.sourceFirst + index)), job.aligned);
  }
}

template <int kSources, typename R>
__global__ void __launch_bounds__(kBlockThreads)
    vectorKernel(const __grid_constant__ R reducer, const __grid_constant__ VectorFold job) {
  foldVectors<kSources>(reducer, job, {blockIdx.x, gridDim.x, threadIdx.x});
}

template <typename R>
__global__ void __launch_bounds__(kBlockThreads)
    stridedKernel(const __grid_constant__ R reducer, const __grid_constant__ StridedFold job) {
  foldStrided(reducer, job, {blockIdx.x, gridDim.x, threadIdx.x});
}

template <typename Kernel, typename R, typename Job>
cudaError_t launchKernel(Kernel kernel, const R& reducer, const Job& job, const DeviceFold& fold) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(fold.blocks);
  config.blockDim = dim3(kBlockThreads);
  config.stream = fold.stream;
  return cudaLaunchKernelEx(&config, kernel, reducer, job);
}

template <typename R>
cudaError_t launchFold(const R& reducer, const DeviceFold& fold) {
  if constexpr (kVectorBytes % sizeof(typename R::Element) == 0) {
    if (fold.vectors != nullptr) {
      return launchKernel(
          fold.sourceCount == 2 ? vectorKernel<2, R> : vectorKernel<VectorFold::kMaxSources, R>,
          reducer, *fold.vectors, fold);
    }
  }
  return launchKernel(stridedKernel<R>, reducer, *fold.strided, fold);
}

}  // namespace allfold::detail
// NOLINTEND(modernize-avoid-c-arrays)
