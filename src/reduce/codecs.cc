// The compression kernels, which Highway compiles once per instruction set. All give the same bits.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "reduce/kernels.h"
#include "reduce/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/codecs.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "reduce/formats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {
namespace {

constexpr size_t kCount = Codec::kBlockCount;

template <typename T>
struct Bfloat16Blocks {
  using Value = T;
  using D = hn::ScalableTag<T>;
  using Floats = hn::Rebind<float, D>;
  static constexpr size_t kBytes = kCount * sizeof(bfloat16);

  static HWY_INLINE void encode(std::byte* out, const std::byte* values) {
    for (size_t i = 0; i < kCount; i += hn::MaxLanes(D())) {
      hn::Vec<Floats> value;
      if constexpr (std::is_same_v<T, float>) {
        value = loadBytes(D(), values + i * sizeof(T));
      } else {
        value = hn::DemoteTo(Floats(), loadBytes(D(), values + i * sizeof(T)));
      }
      // Rounding could turn a NaN's payload into a number.
      const auto nan = hn::Set(Floats(), std::numeric_limits<float>::quiet_NaN());
      storeBytes(Format<bfloat16>::finish(Floats(), hn::IfThenElse(hn::IsNaN(value), nan, value)),
                 out + i * sizeof(bfloat16));
    }
  }

  template <typename Merge>
  static HWY_INLINE void decode(std::byte* values, const std::byte* in) {
    for (size_t i = 0; i < kCount; i += hn::MaxLanes(D())) {
      const auto value = Format<bfloat16>::load(Floats(), in + i * sizeof(bfloat16));
      if constexpr (std::is_same_v<T, float>) {
        Merge::into(values + i * sizeof(T), value);
      } else {
        Merge::into(values + i * sizeof(T), hn::PromoteTo(D(), value));
      }
    }
  }
};

/// An encoded block holds a scale, stored as the upper half of a T, and then one int8 code for each
/// value: the nearest multiple of the scale. A negative scale marks a block in which the codes 127,
/// -127 and -128 stand for infinity, minus infinity and NaN.
template <typename T>
struct Int8Blocks {
  using Value = T;
  using D = hn::ScalableTag<T>;
  using Bits = hwy::MakeSigned<T>;
  using Header = hwy::MakeNarrow<Bits>;
  using Limits = std::numeric_limits<T>;
  static constexpr size_t kBytes = sizeof(Header) + kCount;
  static constexpr int kDropped = 8 * sizeof(Header);
  static constexpr int8_t kInfinity = 127;
  static constexpr int8_t kNan = -128;

  // Adding this constant to a value leaves the nearest integer in the lowest bits of the sum.
  static constexpr T kRounder = T{1.5} / Limits::epsilon();

  // Returns a block's scale. It is rounded up, so that no code exceeds `mostCode`, and is never
  // subnormal, so that its inverse is finite.
  static HWY_INLINE T scaleFor(T greatest, T mostCode) {
    const auto bits = std::bit_cast<Bits>(std::max(greatest, 128 * Limits::min()) * (1 / mostCode));
    constexpr Bits kLost = (Bits{1} << kDropped) - 1;
    return std::bit_cast<T>((bits + kLost) & ~kLost);
  }

  static HWY_INLINE void putScale(std::byte* out, T scale) {
    const auto header = static_cast<Header>(std::bit_cast<Bits>(scale) >> kDropped);
    std::memcpy(out, &header, sizeof(header));
  }

  static HWY_INLINE void encode(std::byte* out, const std::byte* values) {
    // As integers, magnitudes keep their order, and those that are not finite come last.
    const hn::RebindToSigned<D> integers;
    auto top = hn::Zero(integers);
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; i += hn::MaxLanes(D())) {
      top = hn::Max(top, hn::BitCast(integers, hn::Abs(loadBytes(D(), values + i * sizeof(T)))));
    }
    const Bits greatest = hn::GetLane(hn::MaxOfLanes(integers, top));
    if (greatest >= std::bit_cast<Bits>(Limits::infinity())) [[unlikely]] {
      encodeNonFinite(out, values);
      return;
    }
    const T scale = scaleFor(std::bit_cast<T>(greatest), kInfinity);
    putScale(out, scale);
    const auto inverse = hn::Set(D(), 1 / scale);
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; i += hn::MaxLanes(D())) {
      const auto rounded =
          hn::Add(hn::Mul(loadBytes(D(), values + i * sizeof(T)), inverse), hn::Set(D(), kRounder));
      storeBytes(
          hn::TruncateTo(hn::Rebind<uint8_t, D>(), hn::BitCast(hn::RebindToUnsigned<D>(), rounded)),
          out + sizeof(Header) + i);
    }
  }

  static HWY_NOINLINE void encodeNonFinite(std::byte* out, const std::byte* from) {
    std::array<T, kCount> values{};
    std::memcpy(values.data(), from, sizeof(values));
    T greatest = 0;
    for (const T value : values) {
      greatest = std::isfinite(value) ? std::max(greatest, std::abs(value)) : greatest;
    }
    const T scale = scaleFor(greatest, kInfinity - 1);
    putScale(out, -scale);
    std::ranges::transform(values, out + sizeof(Header), [inverse = 1 / scale](T value) {
      const Bits code = std::isfinite(value) ? std::bit_cast<Bits>(value * inverse + kRounder)
                        : std::isnan(value)  ? kNan
                        : value > 0          ? kInfinity
                                             : -kInfinity;
      return static_cast<std::byte>(code & 0xff);
    });
  }

  static HWY_INLINE hn::Vec<D> codesAt(const std::byte* codes) {
    const auto wide =
        hn::PromoteTo(hn::Rebind<int32_t, D>(), loadBytes(hn::Rebind<int8_t, D>(), codes));
    if constexpr (std::is_same_v<T, float>) {
      return hn::ConvertTo(D(), wide);
    } else {
      return hn::PromoteTo(D(), wide);
    }
  }

  // A code and a scale have so few bits that their product is exact.
  template <typename Merge>
  static HWY_INLINE void decode(std::byte* values, const std::byte* in) {
    Header header = 0;
    std::memcpy(&header, in, sizeof(header));
    const auto scale = hn::Abs(hn::Set(D(), std::bit_cast<T>(Bits{header} << kDropped)));
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; i += hn::MaxLanes(D())) {
      const auto code = codesAt(in + sizeof(Header) + i);
      auto value = hn::Mul(code, scale);
      if (header < 0) [[unlikely]] {
        value = hn::IfThenElse(hn::Eq(hn::Abs(code), hn::Set(D(), kInfinity)),
                               hn::Mul(code, hn::Set(D(), Limits::infinity())), value);
        value = hn::IfThenElse(hn::Eq(code, hn::Set(D(), kNan)), hn::Set(D(), Limits::quiet_NaN()),
                               value);
      }
      Merge::into(values + i * sizeof(T), value);
    }
  }
};

struct Replace {
  template <class V>
  static HWY_INLINE void into(std::byte* place, V value) {
    storeBytes(value, place);
  }
};

struct Add {
  template <class V>
  static HWY_INLINE void into(std::byte* place, V value) {
    storeBytes(hn::Add(loadBytes(hn::DFromV<V>(), place), value), place);
  }
};

struct Subtract {
  template <class V>
  static HWY_INLINE void into(std::byte* place, V value) {
    const V rest = hn::Sub(loadBytes(hn::DFromV<V>(), place), value);
    storeBytes(hn::IfThenElseZero(hn::IsFinite(rest), rest), place);
  }
};

template <typename Blocks>
using Padded = std::array<std::byte, kCount * sizeof(typename Blocks::Value)>;

template <typename Blocks>
void encodeAll(std::byte* out, const void* values, size_t count) {
  const auto* from = static_cast<const std::byte*>(values);
  for (; count >= kCount; count -= kCount, from += sizeof(Padded<Blocks>), out += Blocks::kBytes) {
    Blocks::encode(out, from);
  }
  if (count > 0) {
    Padded<Blocks> last{};
    std::memcpy(last.data(), from, count * sizeof(typename Blocks::Value));
    Blocks::encode(out, last.data());
  }
}

template <typename Blocks, typename Merge>
void decodeAll(void* values, const std::byte* in, size_t count) {
  auto* to = static_cast<std::byte*>(values);
  for (; count >= kCount; count -= kCount, to += sizeof(Padded<Blocks>), in += Blocks::kBytes) {
    Blocks::template decode<Merge>(to, in);
  }
  if (const size_t bytes = count * sizeof(typename Blocks::Value); bytes > 0) {
    Padded<Blocks> last{};
    std::memcpy(last.data(), to, bytes);
    Blocks::template decode<Merge>(last.data(), in);
    std::memcpy(to, last.data(), bytes);
  }
}

template <typename Blocks>
Codec codecOf() {
  static_assert(Blocks::kBytes <= kCount * Codec::kMostValueBytes);
  return {Blocks::kBytes, encodeAll<Blocks>, decodeAll<Blocks, Replace>, decodeAll<Blocks, Add>,
          decodeAll<Blocks, Subtract>};
}

void fillCodecs(KernelTable& table) {
  table.bfloat16Codecs = {codecOf<Bfloat16Blocks<float>>(), codecOf<Bfloat16Blocks<double>>()};
  table.int8Codecs = {codecOf<Int8Blocks<float>>(), codecOf<Int8Blocks<double>>()};
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace allfold::detail {

void addCodecs(KernelTable& table) {
  ALLFOLD_FOR_ISA(table.isa, fillCodecs)(table);
}

const Codec& codecFor(Compression compression, size_t partialSize) {
  const auto& both =
      compression == Compression::int8 ? kernels().int8Codecs : kernels().bfloat16Codecs;
  return partialSize == sizeof(float) ? both.front() : both.back();
}

}  // namespace allfold::detail
#endif
