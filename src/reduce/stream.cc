#include "reduce/stream.h"

#include <allfold/index.h>

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#include <emmintrin.h>
#endif

#include "base/bytes.h"
#include "reduce/copy.h"

namespace allfold::detail {

#ifdef __x86_64__

namespace {

// Copies with non-temporal stores. The CPU merges them into whole cache lines, so wider vectors
// would gain nothing.
void stream(std::byte* out, const std::byte* in, size_t bytes) {
  size_t done = std::min(bytes, -addressOf(out) % kCacheLineBytes);
  std::memcpy(out, in, done);
  for (; done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    for (size_t i = done; i < done + kCacheLineBytes; i += sizeof(__m128i)) {
      // NOLINTNEXTLINE(portability-simd-intrinsics): it is the baseline, and needs no dispatch.
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i)));
    }
  }
  std::memcpy(out + done, in + done, bytes - done);
  _mm_sfence();
}

// REP MOVSB is written out, because memcpy uses vector stores on many CPUs where the instruction is
// fast.
void repMovsb(void* to, const void* from, size_t bytes) {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
}

// On AMD's CPUs, REP MOVSB falls back to ordinary stores if the target is just above the source,
// modulo 4096. In that case the data is copied through a buffer in L1 whose address is far from
// both.
void copyStrings(std::byte* out, const std::byte* in, size_t bytes) {
  constexpr size_t kPage = 4096;
  if (const size_t above = (addressOf(out) - addressOf(in)) % kPage;
      above == 0 || above >= kCacheLineBytes) {
    repMovsb(out, in, bytes);
    return;
  }
  std::array<std::byte, 3 * kPage> room;
  std::byte* buffer = &room[(addressOf(out) + kPage / 2 - addressOf(room.data())) % kPage];
  for (size_t done = 0; done < bytes; done += 2 * kPage) {
    const size_t length = std::min(2 * kPage, bytes - done);
    copyBytes(buffer, in + done, length);
    repMovsb(out + done, buffer, length);
  }
}

}  // namespace

bool hasFastStringStores() {
  constexpr unsigned kErms = 1 << 9;
  std::array<unsigned, 4> words{};
  auto& [eax, ebx, ecx, edx] = words;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & kErms) != 0;
}

void copyWith(Stores stores, void* to, const void* from, size_t bytes) {
  if (stores == Stores::string) {
    copyStrings(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  } else if (stores == Stores::streaming) {
    stream(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  } else {
    copyBytes(to, from, bytes);
  }
}

#else

bool hasFastStringStores() {
  return false;
}

void copyWith(Stores /*stores*/, void* to, const void* from, size_t bytes) {
  copyBytes(to, from, bytes);
}

#endif

}  // namespace allfold::detail
