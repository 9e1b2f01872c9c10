// The lossless codec's kernels, which Highway compiles once per instruction set. All write the same
// bytes. docs/compression.md has the layout.
//
// Values are coded in blocks, and a block is cut into planes: one for each byte of a value. The top
// plane holds the exponents, as distances from the greatest one nearby. A plane that has few bits
// set is transposed, so that its zero bits meet in whole bytes, and those bytes are left out.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "reduce/kernels.h"
#include "reduce/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/lossless_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

static_assert(std::endian::native == std::endian::little);

constexpr size_t kValues = 512;  // The number of values in a block.
constexpr size_t kRun = 64;      // This many values share one greatest exponent.
constexpr size_t kGroup = 8;     // This many bytes are transposed together, and share a mask.
constexpr size_t kMasks = kValues / kGroup;
constexpr size_t kMasksOfMasks = kMasks / kGroup;

/// How a plane is stored. A block's header has two bits for each plane. An all-zero header means
/// that the whole block is zero.
enum PlaneForm : uint8_t { kZeros, kVerbatim, kSparse };

constexpr size_t headerBytesOf(size_t width) {
  return (width + 3) / 4;
}

/// The most bytes that are written or read for one block, whatever it holds. This includes the
/// overrun of the last group, which is always accessed as a whole.
constexpr size_t mostBlockBytesOf(size_t width) {
  return headerBytesOf(width) + kValues / kRun + width * (kMasksOfMasks + kMasks + kValues) +
         kGroup;
}

template <size_t kBytes>
struct alignas(64) Bytes : std::array<uint8_t, kBytes> {};
using Plane = Bytes<kValues>;

struct alignas(64) Halves : std::array<uint16_t, kValues> {};

constexpr hn::ScalableTag<uint8_t> kByteLanes;
constexpr hn::ScalableTag<uint16_t> kHalfLanes;

/// Transposes each group of 8 bytes as an 8x8 matrix of bits. Afterwards, byte k of a group holds
/// bit k of each of its original bytes.
template <size_t kBytes>
HWY_INLINE void transposeBits(uint8_t* to, const uint8_t* from) {
  const hn::ScalableTag<uint64_t> d;
  const auto swap = [&]<int kDistance>(auto bits, uint64_t mask) HWY_ATTR {
    const auto moved = hn::And(hn::Xor(bits, hn::ShiftRight<kDistance>(bits)), hn::Set(d, mask));
    return hn::Xor(bits, hn::Xor(moved, hn::ShiftLeft<kDistance>(moved)));
  };
  for (size_t i = 0; i < kBytes; i += kGroup * hn::MaxLanes(d)) {
    auto bits = hn::LoadU(d, reinterpret_cast<const uint64_t*>(from + i));
    bits = swap.template operator()<7>(bits, 0x00aa00aa00aa00aa);
    bits = swap.template operator()<14>(bits, 0x0000cccc0000cccc);
    bits = swap.template operator()<28>(bits, 0x00000000f0f0f0f0);
    hn::StoreU(bits, d, reinterpret_cast<uint64_t*>(to + i));
  }
}

/// Byte shuffles, indexed by a group's mask. They move the group's nonzero bytes to the front, or
/// with kSpreads, back to their places.
template <bool kSpreads>
constexpr auto kShuffles = [] {
  constexpr uint8_t kZero = 0x80;
  std::array<std::array<uint8_t, kGroup>, 256> shuffles{};
  for (size_t mask = 0; mask < shuffles.size(); ++mask) {
    shuffles[mask].fill(kZero);
    for (uint8_t place = 0, kept = 0; place < kGroup; ++place) {
      if ((mask >> place & 1) != 0) {
        shuffles[mask][kSpreads ? place : kept] = kSpreads ? kept : place;
        ++kept;
      }
    }
  }
  return shuffles;
}();

HWY_INLINE void shuffleGroup(uint8_t* to, const uint8_t* from,
                             const std::array<uint8_t, kGroup>& shuffle) {
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < kGroup; ++i) {
    to[i] = shuffle[i] < kGroup ? from[shuffle[i]] : 0;
  }
#else
  const hn::CappedTag<uint8_t, kGroup> d;
  hn::StoreU(hn::TableLookupBytesOr0(hn::LoadU(d, from), hn::LoadU(d, shuffle.data())), d, to);
#endif
}

/// Sets a bit of `masks` for each byte that is not zero.
template <size_t kBytes>
HWY_INLINE void findNonZero(uint8_t* masks, const uint8_t* bytes) {
#if HWY_TARGET == HWY_SCALAR
  std::fill_n(masks, kBytes / kGroup, 0);
  for (size_t i = 0; i < kBytes; ++i) {
    masks[i / kGroup] |= static_cast<uint8_t>((bytes[i] != 0 ? 1 : 0) << i % kGroup);
  }
#else
  const auto d = kByteLanes;
  for (size_t i = 0; i < kBytes; i += hn::MaxLanes(d)) {
    hn::StoreMaskBits(d, hn::Not(hn::Eq(hn::Load(d, bytes + i), hn::Zero(d))), masks + i / kGroup);
  }
#endif
}

template <size_t kGroups>
HWY_INLINE uint8_t* writeNonZero(uint8_t* out, const uint8_t* bytes, const uint8_t* masks) {
#pragma GCC unroll 8
  for (size_t group = 0; group < kGroups; ++group) {
    const uint8_t mask = masks[group];
    shuffleGroup(out, bytes + group * kGroup, kShuffles<false>[mask]);
    out += hwy::PopCount(mask);
  }
  return out;
}

template <size_t kGroups>
HWY_INLINE const uint8_t* readNonZero(uint8_t* bytes, const uint8_t* in, const uint8_t* masks) {
#pragma GCC unroll 8
  for (size_t group = 0; group < kGroups; ++group) {
    const uint8_t mask = masks[group];
    shuffleGroup(bytes + group * kGroup, in, kShuffles<true>[mask]);
    in += hwy::PopCount(mask);
  }
  return in;
}

// Transposes a plane and writes only its nonzero bytes, with masks that say where they belong.
// Neighbouring groups tend to lack the same bits, so the masks are themselves coded in the same
// way.
HWY_NOINLINE uint8_t* writeSparse(uint8_t* out, const Plane& plane) {
  Plane bits;
  Bytes<kMasks + kGroup> masks;  // StoreMaskBits() may write a whole group.
  Bytes<kMasks> maskBits;
  Bytes<2 * kMasksOfMasks> masksOfMasks;
  transposeBits<kValues>(bits.data(), plane.data());
  findNonZero<kValues>(masks.data(), bits.data());
  transposeBits<kMasks>(maskBits.data(), masks.data());
  findNonZero<kMasks>(masksOfMasks.data(), maskBits.data());
  out = std::copy_n(masksOfMasks.data(), kMasksOfMasks, out);
  out = writeNonZero<kMasksOfMasks>(out, maskBits.data(), masksOfMasks.data());
  return writeNonZero<kMasks>(out, bits.data(), masks.data());
}

HWY_NOINLINE const uint8_t* readSparse(Plane& plane, const uint8_t* in) {
  Bytes<kMasks> masks;
  in = readNonZero<kMasksOfMasks>(masks.data(), in + kMasksOfMasks, in);
  transposeBits<kMasks>(masks.data(), masks.data());
  in = readNonZero<kMasks>(plane.data(), in, masks.data());
  transposeBits<kValues>(plane.data(), plane.data());
  return in;
}

HWY_INLINE size_t zerosIn(const Plane& plane) {
  const auto d = kByteLanes;
  size_t zeros = 0;
  for (size_t i = 0; i < kValues; i += hn::MaxLanes(d)) {
    zeros += hn::CountTrue(d, hn::Eq(hn::Load(d, &plane[i]), hn::Zero(d)));
  }
  return zeros;
}

// Writes a plane and returns the form that was used. Random bytes have one zero in 256, so a lower
// plane with few zeros is taken to be noise, and the sparse form is not tried.
HWY_INLINE PlaneForm writePlane(uint8_t*& out, const Plane& plane, bool isTop) {
  const size_t zeros = isTop ? 0 : zerosIn(plane);
  if (zeros == kValues) {
    return kZeros;
  }
  if (isTop || zeros >= kValues / 16) {
    if (uint8_t* end = writeSparse(out, plane); end < out + kValues) {
      out = end;
      return kSparse;
    }
  }
  std::memcpy(out, plane.data(), kValues);
  out += kValues;
  return kVerbatim;
}

/// Replaces each lane's upper byte with its distance from `greatest`, and keeps the lower byte. The
/// function is its own inverse.
template <class V>
HWY_INLINE V distanceFrom(uint8_t greatest, V halves) {
  const auto top = hn::Set(kHalfLanes, static_cast<uint16_t>(greatest << 8 | 0xff));
  return hn::Xor(hn::Sub(top, halves), hn::Set(kHalfLanes, 0xff));
}

/// `halves` has the upper 16 bits of each value. This moves each sign to the lowest bit, so that
/// the upper byte is the exponent or begins with it. It then replaces that byte with its distance
/// from the greatest in its run, which it writes to `greatest`. Returns whether any input bit was
/// set.
HWY_INLINE bool subtractExponents(Halves& halves, uint8_t* greatest) {
  const auto d = kHalfLanes;
  uint16_t any = 0;
  for (size_t run = 0; run < kValues; run += kRun, ++greatest) {
    const auto rotated = [&](size_t i) HWY_ATTR {
      const auto value = hn::Load(d, &halves[run + i]);
      return hn::Or(hn::Add(value, value), hn::ShiftRight<15>(value));
    };
    auto most = hn::Zero(d);
    for (size_t i = 0; i < kRun; i += hn::MaxLanes(d)) {
      most = hn::Max(most, rotated(i));
    }
    const uint16_t top = hn::GetLane(hn::MaxOfLanes(d, most));
    any |= top;
    *greatest = static_cast<uint8_t>(top >> 8);
    for (size_t i = 0; i < kRun; i += hn::MaxLanes(d)) {
      hn::Store(distanceFrom(static_cast<uint8_t>(top >> 8), rotated(i)), d, &halves[run + i]);
    }
  }
  return any != 0;
}

HWY_INLINE void restoreExponents(Halves& halves, const uint8_t* greatest) {
  const auto d = kHalfLanes;
  for (size_t i = 0; i < kValues; i += hn::MaxLanes(d)) {
    const auto rotated = distanceFrom(greatest[i / kRun], hn::Load(d, &halves[i]));
    hn::Store(hn::Or(hn::ShiftRight<1>(rotated), hn::ShiftLeft<15>(rotated)), d, &halves[i]);
  }
}

/// Deals the values of `from` out to two arrays in turn. `from` may have any alignment.
template <typename T>
HWY_INLINE void deinterleave(T* even, T* odd, const void* from, size_t pairs) {
  const auto* bytes = static_cast<const uint8_t*>(from);
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < pairs; ++i) {
    std::memcpy(even + i, bytes + 2 * i * sizeof(T), sizeof(T));
    std::memcpy(odd + i, bytes + (2 * i + 1) * sizeof(T), sizeof(T));
  }
#else
  const hn::ScalableTag<T> d;
  for (size_t i = 0; i < pairs; i += hn::MaxLanes(d), bytes += 2 * hn::MaxLanes(kByteLanes)) {
    const auto first = hn::BitCast(d, hn::LoadU(kByteLanes, bytes));
    const auto second = hn::BitCast(d, hn::LoadU(kByteLanes, bytes + hn::MaxLanes(kByteLanes)));
    hn::Store(hn::ConcatEven(d, second, first), d, even + i);
    hn::Store(hn::ConcatOdd(d, second, first), d, odd + i);
  }
#endif
}

template <typename T>
HWY_INLINE void interleave(void* to, const T* even, const T* odd, size_t pairs) {
  auto* bytes = static_cast<uint8_t*>(to);
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < pairs; ++i) {
    std::memcpy(bytes + 2 * i * sizeof(T), even + i, sizeof(T));
    std::memcpy(bytes + (2 * i + 1) * sizeof(T), odd + i, sizeof(T));
  }
#else
  const hn::ScalableTag<hwy::MakeWide<T> > wide;
  const hn::Rebind<T, decltype(wide)> d;
  for (size_t i = 0; i < pairs; i += hn::MaxLanes(d), bytes += hn::MaxLanes(kByteLanes)) {
    const auto upper = hn::ShiftLeft<8 * sizeof(T)>(hn::PromoteTo(wide, hn::Load(d, odd + i)));
    const auto both = hn::Or(hn::PromoteTo(wide, hn::Load(d, even + i)), upper);
    hn::StoreU(hn::BitCast(kByteLanes, both), kByteLanes, bytes);
  }
#endif
}

/// Splits values of `kWidth` bytes into their 16-bit parts. halves[0] gets the lowest part of each
/// value.
template <size_t kWidth>
HWY_INLINE void splitValues(Halves* halves, const void* values) {
  if constexpr (kWidth == 2) {
    std::memcpy(halves->data(), values, sizeof(Halves));
  } else if constexpr (kWidth == 4) {
    deinterleave(halves[0].data(), halves[1].data(), values, kValues);
  } else {
    alignas(64) std::array<std::array<uint32_t, kValues>, 2> words;
    deinterleave(words[0].data(), words[1].data(), values, kValues);
    splitValues<4>(halves, words[0].data());
    splitValues<4>(halves + 2, words[1].data());
  }
}

template <size_t kWidth>
HWY_INLINE void joinValues(void* values, const Halves* halves) {
  if constexpr (kWidth == 2) {
    std::memcpy(values, halves->data(), sizeof(Halves));
  } else if constexpr (kWidth == 4) {
    interleave(values, halves[0].data(), halves[1].data(), kValues);
  } else {
    alignas(64) std::array<std::array<uint32_t, kValues>, 2> words;
    joinValues<4>(words[0].data(), halves);
    joinValues<4>(words[1].data(), halves + 2);
    interleave(values, words[0].data(), words[1].data(), kValues);
  }
}

/// Returns the block's length. `block` has room for mostBlockBytesOf(kWidth).
template <size_t kWidth>
size_t encodeBlock(uint8_t* block, const void* values) {
  std::array<Halves, kWidth / 2> halves;
  splitValues<kWidth>(halves.data(), values);
  uint8_t* out = block + headerBytesOf(kWidth);
  const bool hasExponents = subtractExponents(halves.back(), out);
  out += kValues / kRun;
  const auto isZero = [](const Halves& part) {
    return std::cmp_equal(std::ranges::count(part, 0), kValues);
  };
  uint16_t header = 0;
  if (hasExponents || !std::all_of(halves.begin(), halves.end() - 1, isZero)) {
    for (size_t index = 0; index < kWidth; index += 2) {
      std::array<Plane, 2> planes;
      deinterleave(planes[0].data(), planes[1].data(), halves[index / 2].data(), kValues);
      header |= static_cast<uint16_t>(writePlane(out, planes[0], false) << 2 * index);
      header |=
          static_cast<uint16_t>(writePlane(out, planes[1], index + 2 == kWidth) << (2 * index + 2));
    }
  }
  std::memcpy(block, &header, headerBytesOf(kWidth));
  return header != 0 ? static_cast<size_t>(out - block) : headerBytesOf(kWidth);
}

/// Returns the block's length, or SIZE_MAX if its header is not valid. Whatever `block` holds, at
/// most mostBlockBytesOf(kWidth) bytes of it are read.
template <size_t kWidth>
size_t decodeBlock(void* values, const uint8_t* block) {
  uint16_t header = 0;
  std::memcpy(&header, block, headerBytesOf(kWidth));
  if (header == 0) {
    std::memset(values, 0, kValues * kWidth);
    return headerBytesOf(kWidth);
  }
  const uint8_t* greatest = block + headerBytesOf(kWidth);
  const uint8_t* in = greatest + kValues / kRun;
  std::array<Halves, kWidth / 2> halves;
  for (Halves& part : halves) {
    std::array<Plane, 2> planes;
    for (Plane& plane : planes) {
      const unsigned form = std::exchange(header, static_cast<uint16_t>(header >> 2)) & 3U;
      if (form == kZeros) {
        plane.fill(0);
      } else if (form == kVerbatim) {
        std::memcpy(plane.data(), std::exchange(in, in + kValues), kValues);
      } else if (form == kSparse) {
        in = readSparse(plane, in);
      } else {
        return SIZE_MAX;
      }
    }
    interleave(part.data(), planes[0].data(), planes[1].data(), kValues);
  }
  restoreExponents(halves.back(), greatest);
  joinValues<kWidth>(values, halves.data());
  return header == 0 ? static_cast<size_t>(in - block) : SIZE_MAX;
}

// encodeBlock() and decodeBlock() check no bounds. Near the end of a buffer, the functions below
// run them on a copy that has enough room.

template <size_t kWidth>
size_t encodeValues(std::span<std::byte> out, std::span<const std::byte> values) {
  constexpr size_t kPlainBytes = kValues * kWidth;
  Bytes<kPlainBytes> padded;
  Bytes<mostBlockBytesOf(kWidth)> spare;
  size_t written = 0;
  for (size_t done = 0; done < values.size(); done += kPlainBytes) {
    const void* from = &values[done];
    if (const size_t left = values.size() - done; left < kPlainBytes) {
      padded.fill(0);
      from = std::memcpy(padded.data(), from, left);
    }
    const size_t room = out.size() - written;
    if (room >= spare.size()) {
      written += encodeBlock<kWidth>(reinterpret_cast<uint8_t*>(&out[written]), from);
    } else if (const size_t length = encodeBlock<kWidth>(spare.data(), from); length <= room) {
      std::memcpy(&out[std::exchange(written, written + length)], spare.data(), length);
    } else {
      return 0;
    }
  }
  return written;
}

template <size_t kWidth>
bool decodeValues(std::span<std::byte> values, std::span<const std::byte> in) {
  constexpr size_t kPlainBytes = kValues * kWidth;
  Bytes<kPlainBytes> padded;
  Bytes<mostBlockBytesOf(kWidth)> spare;
  for (size_t done = 0; done < values.size(); done += kPlainBytes) {
    const auto* block = reinterpret_cast<const uint8_t*>(in.data());
    if (in.size() < spare.size()) {
      std::fill(std::copy_n(block, in.size(), spare.begin()), spare.end(), 0);
      block = spare.data();
    }
    const size_t left = values.size() - done;
    void* to = left < kPlainBytes ? padded.data() : static_cast<void*>(&values[done]);
    const size_t length = decodeBlock<kWidth>(to, block);
    if (length > in.size()) {
      return false;
    }
    if (left < kPlainBytes) {
      std::memcpy(&values[done], padded.data(), left);
    }
    in = in.subspan(length);
  }
  return in.empty();
}

void fillLosslessCodecs(KernelTable& table) {
  table.losslessCodecs = {{{encodeValues<2>, decodeValues<2>},
                           {encodeValues<4>, decodeValues<4>},
                           {encodeValues<8>, decodeValues<8>}}};
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace allfold::detail {

void addLosslessCodecs(KernelTable& table) {
  ALLFOLD_FOR_ISA(table.isa, fillLosslessCodecs)(table);
}

}  // namespace allfold::detail
#endif
