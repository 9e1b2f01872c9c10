// How each element type is loaded into vectors and rounded back. Included once per Highway target.
#if defined(ALLFOLD_REDUCE_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ALLFOLD_REDUCE_FORMATS_INL_H
#undef ALLFOLD_REDUCE_FORMATS_INL_H
#else
#define ALLFOLD_REDUCE_FORMATS_INL_H
#endif

#include <allfold/half.h>

#include <hwy/highway.h>

#include <bit>
#include <cstddef>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Single lanes go through memcpy, because Highway's partial loads assume an aligned element.

template <class D>
HWY_INLINE hn::Vec<D> loadBytes(D d, const std::byte* from) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    hn::TFromD<D> value;
    std::memcpy(&value, from, sizeof(value));
    return hn::Set(d, value);
  } else {
    return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(from));
  }
}

template <class V>
HWY_INLINE void storeBytes(V vector, std::byte* to) {
  using D = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(D()) == 1) {
    const auto value = hn::GetLane(vector);
    std::memcpy(to, &value, sizeof(value));
  } else {
    hn::StoreU(vector, D(), reinterpret_cast<hn::TFromD<D>*>(to));
  }
}

/// `Lane` is the type that values are combined in. `load` widens to it, and `finish` narrows.
template <typename T>
struct Format {
  using Lane = T;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    return loadBytes(d, from);
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> finish(D /*d*/, hn::Vec<D> value) {
    return value;
  }
};

template <>
struct Format<float16> {
  using Lane = float;

  // The scalar conversions of Highway 1.0 truncate and lose infinities.
  static constexpr bool kInHardware = HWY_TARGET != HWY_SCALAR;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    const auto bits = loadBytes(hn::Rebind<uint16_t, D>(), from);
    if constexpr (kInHardware) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    } else {
      return hn::Set(d, static_cast<float>(std::bit_cast<float16>(hn::GetLane(bits))));
    }
  }

  template <class D>
  static HWY_INLINE auto finish(D /*d*/, hn::Vec<D> value) {
    const hn::Rebind<uint16_t, D> bits;
    if constexpr (kInHardware) {
      return hn::BitCast(bits, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
    } else {
      return hn::Set(bits, float16(hn::GetLane(value)).bits);
    }
  }
};

// bfloat16 is rounded with integer operations, because Highway 1.0 truncates and AVX512-BF16
// flushes subnormals. NaN needs no special case: arithmetic passes an operand's payload on or makes
// the default NaN, so a NaN's low half is zero and cannot carry.
template <>
struct Format<bfloat16> {
  using Lane = float;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    const auto bits = loadBytes(hn::Rebind<uint16_t, D>(), from);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  }

  template <class D>
  static HWY_INLINE auto finish(D /*d*/, hn::Vec<D> value) {
    const hn::RebindToUnsigned<D> words;
    const auto bits = hn::BitCast(words, value);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd));
    return hn::DemoteTo(hn::Rebind<uint16_t, D>(), hn::BitCast(hn::RebindToSigned<D>(), rounded));
  }
};

/// Loads the even or the odd elements of a full vector of bfloat16 as float32. That needs no
/// shuffle, but reorders the values, so it is used only when both the input and the output are
/// bfloat16.
template <bool kOdd>
struct AlternateBfloat16 {
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    const hn::RebindToUnsigned<D> words;
    const auto pairs = loadBytes(words, from);
    return hn::BitCast(
        d, kOdd ? hn::And(pairs, hn::Set(words, 0xffff0000)) : hn::ShiftLeft<16>(pairs));
  }
};

template <class D>
HWY_INLINE auto finishAlternateBfloat16(D /*d*/, hn::Vec<D> even, hn::Vec<D> odd) {
  const hn::RebindToUnsigned<D> words;
  const hn::Repartition<uint16_t, D> halves;
  const auto x = hn::BitCast(words, even);
  const auto y = hn::BitCast(words, odd);
  const auto kept = hn::OddEven(hn::BitCast(halves, y), hn::BitCast(halves, hn::ShiftRight<16>(x)));
  const auto lost = hn::OddEven(hn::BitCast(halves, hn::ShiftLeft<16>(y)), hn::BitCast(halves, x));
  // Rounds up above one half, and at one half if the kept bits are odd. The average's top bit is
  // the carry out of adding 0x7fff.
  const auto carry =
      hn::AverageRound(hn::OrAnd(lost, kept, hn::Set(halves, 1)), hn::Set(halves, 0x7ffe));
  return hn::Add(kept, hn::ShiftRight<15>(carry));
}

}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
