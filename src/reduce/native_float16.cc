// Compiled with -mavx512fp16. It must use no inline function that other files share, or the linker
// could pick this file's copy for a CPU without those instructions.
#include <immintrin.h>

#include <cstddef>
#include <cstdint>

#include "reduce/kernels.h"

namespace allfold::detail {
namespace {

template <typename Operation>
void combineNative(void* output, const void* left, const void* right, size_t count,
                   Operation operation) {
  constexpr size_t kLanes = 32;
  auto* out = static_cast<uint16_t*>(output);
  const auto* a = static_cast<const uint16_t*>(left);
  const auto* b = static_cast<const uint16_t*>(right);
  size_t i = 0;
#pragma GCC unroll 4
  for (; i < count / kLanes * kLanes; i += kLanes) {
    _mm512_storeu_ph(out + i, operation(_mm512_loadu_ph(a + i), _mm512_loadu_ph(b + i)));
  }
  const __mmask32 rest = (1U << (count - i)) - 1;
  const __m512h x = _mm512_castsi512_ph(_mm512_maskz_loadu_epi16(rest, a + i));
  const __m512h y = _mm512_castsi512_ph(_mm512_maskz_loadu_epi16(rest, b + i));
  _mm512_mask_storeu_epi16(out + i, rest, _mm512_castph_si512(operation(x, y)));
}

}  // namespace

void sumNativeFloat16(void* out, const void* a, const void* b, size_t count) {
  combineNative(out, a, b, count, [](__m512h x, __m512h y) { return _mm512_add_ph(x, y); });
}

void productNativeFloat16(void* out, const void* a, const void* b, size_t count) {
  combineNative(out, a, b, count, [](__m512h x, __m512h y) { return _mm512_mul_ph(x, y); });
}

}  // namespace allfold::detail
