// Packs and unpacks strided views.
#include <allfold/detail/cuda_kernels.h>

#include "launch.h"

namespace allfold::detail {
namespace {

/// A reducer that turns the strided fold kernel into a copy. With one source, combine() never runs.
template <typename Word>
struct Copy {
  using Element = Word;
  using Accumulator = Word;

  ALLFOLD_HOST_DEVICE Word load(Word word, int /*source*/) const { return word; }
  ALLFOLD_HOST_DEVICE Word combine(Word first, Word /*second*/) const { return first; }
  ALLFOLD_HOST_DEVICE Word finish(Word word) const { return word; }
};

template <typename Word>
cudaError_t copyWords(const DeviceFold& fold) {
  return launchKernel(stridedKernel<Copy<Word>>, Copy<Word>(), *fold.strided, fold);
}

}  // namespace

cudaError_t loadOneKernel() {
  void (*const kernel)(Copy<uint8_t>, StridedFold) = stridedKernel<Copy<uint8_t>>;
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
}

cudaError_t launchCopy(size_t wordBytes, const DeviceFold& fold) {
  switch (wordBytes) {
    case 1:
      return copyWords<uint8_t>(fold);
    case 2:
      return copyWords<uint16_t>(fold);
    case 4:
      return copyWords<uint32_t>(fold);
    case 8:
      return copyWords<uint64_t>(fold);
    default:
      return copyWords<uint4>(fold);
  }
}

}  // namespace allfold::detail
