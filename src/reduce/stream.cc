#include "reduce/stream.h"

#include <allfold/index.h>

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "base/bytes.h"

namespace allfold::detail {

// The stores are merged into whole lines, so wider vectors would gain nothing.
void streamBytes(void* to, const void* from, size_t bytes) {
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  size_t done = 0;
#ifdef __x86_64__
  done = std::min(bytes, -addressOf(to) % kCacheLineBytes);
  std::memcpy(out, in, done);
  for (; done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    for (size_t i = done; i < done + kCacheLineBytes; i += sizeof(__m128i)) {
      // NOLINTNEXTLINE(portability-simd-intrinsics): it is the baseline, and needs no dispatch.
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i)));
    }
  }
#endif
  std::memcpy(out + done, in + done, bytes - done);
}

void finishStreaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace allfold::detail
