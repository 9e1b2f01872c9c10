// The float8 kernels, which go through float16 because its conversions are in hardware. e5m2 is the
// upper half of a float16. e4m3fn becomes a float16, scaled by 2^-8, when its exponent gets a
// leading zero.
#include <cstring>

#include "reduce/kernels.h"
#include "reduce/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/float8.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

template <typename T>
Float8Kernels kernelsFor() {
  const auto widen = [](void* out, const void* in, size_t count) {
    mapGroups<float>([](T x) { return x; }, out, count, static_cast<const T*>(in));
  };
  const auto narrow = [](void* out, const void* in, size_t count) {
    mapGroups<T>([](float x) { return x; }, out, count, static_cast<const float*>(in));
  };
  return {widen, narrow, nullptr};
}

#else

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<uint32_t>;
using Halves = hn::ScalableTag<uint16_t>;
using Octets = hn::ScalableTag<uint8_t>;
using F = hn::Vec<Floats>;
using H = hn::Vec<Halves>;
using O = hn::Vec<Octets>;

HWY_INLINE H halves(uint16_t value) {
  return hn::Set(Halves(), value);
}
HWY_INLINE O octets(uint8_t value) {
  return hn::Set(Octets(), value);
}

struct FloatPair {
  F low;
  F high;
};

HWY_INLINE FloatPair promote(H bits) {
  const hn::Half<Halves> half;
  const hn::Rebind<hwy::float16_t, Floats> narrow;
  return {hn::PromoteTo(Floats(), hn::BitCast(narrow, hn::LowerHalf(half, bits))),
          hn::PromoteTo(Floats(), hn::BitCast(narrow, hn::UpperHalf(half, bits)))};
}

HWY_INLINE H demote(F low, F high) {
  const hn::Half<Halves> half;
  const hn::Rebind<hwy::float16_t, Floats> narrow;
  return hn::Combine(Halves(), hn::BitCast(half, hn::DemoteTo(narrow, high)),
                     hn::BitCast(half, hn::DemoteTo(narrow, low)));
}

/// Interleaves the upper bytes of the lanes of `even` and `odd`.
HWY_INLINE O upperBytes(H even, H odd) {
  return hn::BitCast(Octets(), hn::OrAnd(hn::ShiftRight<8>(even), odd, halves(0xff00)));
}

/// Rounds into the upper byte, to nearest-even.
HWY_INLINE H roundToByte(H bits) {
  return hn::Add(hn::Add(bits, halves(0x7f)), hn::And(hn::ShiftRight<8>(bits), halves(1)));
}

template <typename T>
struct Codec {
  static constexpr bool kE4m3 = std::is_same_v<T, float8_e4m3fn>;
  static constexpr float kScale = kE4m3 ? 256 : 1;

  /// Converts the float8 in each lane's upper byte to float16. The NaN of e4m3fn comes out as a
  /// number, so callers must handle it.
  static HWY_INLINE H toHalf(H bits) {
    if constexpr (kE4m3) {
      const auto shifted = hn::ShiftRight<1>(hn::BitCast(hn::RebindToSigned<Halves>(), bits));
      return hn::And(hn::BitCast(Halves(), shifted), halves(0xbf80));
    } else {
      return hn::And(bits, halves(0xff00));
    }
  }

  /// Rounds the float16 results in `even` and `odd` to float8, and interleaves them. `a` and `b`
  /// are the operands, in which NaNs are detected. Sign, saturation and NaN are handled on whole
  /// vectors of bytes.
  static HWY_INLINE O merge(H even, H odd, O a, O b) {
    if constexpr (kE4m3) {
      const O rounded =
          upperBytes(roundToByte(hn::Add(even, even)), roundToByte(hn::Add(odd, odd)));
      const O sign = octets(0x80);
      const O finite = hn::OrAnd(hn::Min(rounded, octets(0x7e)), upperBytes(even, odd), sign);
      const O larger = hn::Max(hn::Or(a, sign), hn::Or(b, sign));
      return hn::Or(finite, hn::VecFromMask(Octets(), hn::Eq(larger, octets(0xff))));
    } else {
      return upperBytes(roundToByte(even), roundToByte(odd));  // A NaN's lower byte is zero.
    }
  }

  static constexpr size_t kPairBlock = 2048;
  static constexpr size_t kConverted = hn::MaxLanes(Halves());

  static HWY_INLINE void widenVector(float* out, const uint8_t* in) {
    const H bits = hn::PromoteTo(Halves(), hn::LoadU(hn::Rebind<uint8_t, Halves>(), in));
    H half = toHalf(hn::ShiftLeft<8>(bits));
    if constexpr (kE4m3) {
      half =
          hn::Or(half, hn::VecFromMask(Halves(), hn::Eq(hn::Or(bits, halves(0x80)), halves(0xff))));
    }
    const auto [low, high] = promote(half);
    const F scale = hn::Set(Floats(), kScale);
    hn::StoreU(kE4m3 ? hn::Mul(low, scale) : low, Floats(), out);
    hn::StoreU(kE4m3 ? hn::Mul(high, scale) : high, Floats(), out + kConverted / 2);
  }

  // Loads floats and rounds them to odd at six significant bits. float16 holds such a value
  // exactly, and rounding it to float8 gives the same result as rounding the original float.
  static HWY_INLINE F loadForRounding(const float* in) {
    const F value = hn::LoadU(Floats(), in);
    const auto bits =
        hn::BitCast(Words(), kE4m3 ? hn::Mul(value, hn::Set(Floats(), 1 / kScale)) : value);
    const auto lost = hn::Set(Words(), (1U << 18) - 1);
    return hn::BitCast(Floats(),
                       hn::AndNot(lost, hn::Or(bits, hn::Add(hn::And(bits, lost), lost))));
  }

  static HWY_INLINE void narrowVector(uint8_t* out, const float* in) {
    const H half = demote(loadForRounding(in), loadForRounding(in + kConverted / 2));
    const H magnitude = hn::And(half, halves(0x7fff));
    const H limited = hn::Min(magnitude, halves(kE4m3 ? 0x3f00 : 0x7c00));
    const H rounded = roundToByte(kE4m3 ? hn::Add(limited, limited) : limited);
    const H nan = hn::VecFromMask(Halves(), hn::Gt(magnitude, halves(0x7c00)));
    const H result = hn::ShiftRight<8>(hn::Or(hn::OrAnd(rounded, half, halves(0x8000)), nan));
    const hn::Rebind<uint8_t, Halves> bytes;
    hn::StoreU(hn::DemoteTo(bytes, hn::BitCast(hn::RebindToSigned<Halves>(), result)), bytes, out);
  }

  static void widen(void* out, const void* in, size_t count) {
    size_t i = 0;
    for (; i + kConverted <= count; i += kConverted) {
      widenVector(static_cast<float*>(out) + i, static_cast<const uint8_t*>(in) + i);
    }
    mapGroups<float>([](T x) { return x; }, static_cast<float*>(out) + i, count - i,
                     static_cast<const T*>(in) + i);
  }

  static void narrow(void* out, const void* in, size_t count) {
    size_t i = 0;
    for (; i + kConverted <= count; i += kConverted) {
      narrowVector(static_cast<uint8_t*>(out) + i, static_cast<const float*>(in) + i);
    }
    mapGroups<T>([](float x) { return x; }, static_cast<T*>(out) + i, count - i,
                 static_cast<const float*>(in) + i);
  }

  // Widens, combines and narrows in three short passes through L1. In a single pass, the chain of
  // conversions would be too long for the CPU to overlap. In `wide`, each vector's even bytes come
  // first, then its odd ones.
  static void pairVectors(const Reducer& half, uint8_t* out, const uint8_t* a, const uint8_t* b,
                          size_t count) {
    constexpr size_t kLanes = hn::MaxLanes(Octets());
    alignas(64) std::array<std::array<uint16_t, kPairBlock>, 2> wide;
    for (size_t i = 0; i < count; i += kLanes) {
      const H x = hn::BitCast(Halves(), hn::LoadU(Octets(), a + i));
      const H y = hn::BitCast(Halves(), hn::LoadU(Octets(), b + i));
      hn::Store(toHalf(hn::ShiftLeft<8>(x)), Halves(), &wide[0][i]);
      hn::Store(toHalf(x), Halves(), &wide[0][i + kLanes / 2]);
      hn::Store(toHalf(hn::ShiftLeft<8>(y)), Halves(), &wide[1][i]);
      hn::Store(toHalf(y), Halves(), &wide[1][i + kLanes / 2]);
    }
    const std::array<const void*, 2> sources{wide[0].data(), wide[1].data()};
    half.kernel(Form::element, Form::element)(half, wide[0].data(), sources.data(), 2, count);
    for (size_t i = 0; i < count; i += kLanes) {
      hn::StoreU(
          merge(hn::Load(Halves(), &wide[0][i]), hn::Load(Halves(), &wide[0][i + kLanes / 2]),
                hn::LoadU(Octets(), a + i), hn::LoadU(Octets(), b + i)),
          Octets(), out + i);
    }
  }

  static void pair(const Reducer& half, void* output, const void* left, const void* right,
                   size_t count) {
    constexpr size_t kLanes = hn::MaxLanes(Octets());
    auto* out = static_cast<uint8_t*>(output);
    const auto* a = static_cast<const uint8_t*>(left);
    const auto* b = static_cast<const uint8_t*>(right);
    const size_t whole = count / kLanes * kLanes;
    for (size_t i = 0; i < whole; i += kPairBlock) {
      pairVectors(half, out + i, a + i, b + i, std::min(kPairBlock, whole - i));
    }
    if (whole < count) {
      std::array<std::array<uint8_t, kLanes>, 2> padded{};
      std::memcpy(padded[0].data(), a + whole, count - whole);
      std::memcpy(padded[1].data(), b + whole, count - whole);
      pairVectors(half, padded[0].data(), padded[0].data(), padded[1].data(), kLanes);
      std::memcpy(out + whole, padded[0].data(), count - whole);
    }
  }
};

template <typename T>
Float8Kernels kernelsFor() {
  return {Codec<T>::widen, Codec<T>::narrow, Codec<T>::pair};
}

#endif

void fillFloat8(KernelTable& table) {
  table.e4m3fn = kernelsFor<float8_e4m3fn>();
  table.e5m2 = kernelsFor<float8_e5m2>();
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void allfold::detail::addFloat8Kernels(KernelTable& table) {
  ALLFOLD_FOR_ISA(table.isa, fillFloat8)(table);
}
#endif
