#include <allfold/cuda_custom.h>

#include "reducers.h"

namespace allfold::test {
namespace {

struct Compose {
  __host__ __device__ Affine operator()(Affine a, Affine b) const noexcept {
    return {a.scale * b.scale, a.shift * b.scale + b.shift, a.steps + b.steps};
  }
};

struct Widen {
  __host__ __device__ float operator()(bfloat16 x) const noexcept { return static_cast<float>(x); }
};

struct Add {
  __host__ __device__ float operator()(float a, float b) const noexcept { return a + b; }
};

struct Divide {
  __host__ __device__ bfloat16 operator()(float total, size_t ranks) const noexcept {
    return bfloat16(total / static_cast<float>(ranks));
  }
};

struct AddModulo {
  uint32_t modulus;
  __host__ __device__ uint32_t operator()(uint32_t a, uint32_t b) const noexcept {
    return (a + b) % modulus;
  }
};

}  // namespace

const Reduction& composeOnGpu() {
  static const Reduction reduction =
      cuda::registerReducer<Affine>("compose", Commutes::no, Compose());
  return reduction;
}

std::vector<Affine> mapsOf(int rank, size_t count) {
  std::vector<Affine> maps(count);
  for (size_t i = 0; i < count; ++i) {
    maps[i] = {static_cast<uint32_t>(2 * rank + 3),
               static_cast<uint32_t>(i) + static_cast<uint32_t>(7 * rank), 1};
  }
  return maps;
}

std::vector<Affine> composedMaps(int size, size_t count) {
  std::vector<Affine> total = mapsOf(0, count);
  for (int rank = 1; rank < size; ++rank) {
    const std::vector<Affine> next = mapsOf(rank, count);
    for (size_t i = 0; i < count; ++i) {
      total[i] = Compose()(total[i], next[i]);
    }
  }
  return total;
}

const Reduction& meanOnGpu() {
  static const Reduction reduction =
      cuda::registerReducer<bfloat16>("mean on a GPU", Commutes::yes, Widen(), Add(), Divide());
  return reduction;
}

const Reduction& modularSumOnGpu() {
  static const Reduction reduction =
      cuda::registerReducer<uint32_t>("modular sum", Commutes::yes, AddModulo{1000});
  return reduction;
}

void composeAsForGloo(Affine* inOut, const Affine* in, size_t count, void* stream) {
  detail::accumulateStateless<Affine, Compose>(inOut, in, count, static_cast<cudaStream_t>(stream));
}

}  // namespace allfold::test
