// The codecs of what travels between hosts. docs/compression.md has their layout and their error.
#pragma once

#include <allfold/options.h>

#include <cstddef>
#include <span>

namespace allfold::detail {

/// Its kernels take unrounded sums, of float32 or of float64, at any alignment. They need
/// DefaultFloatModes.
struct Codec {
  /// Values are compressed in blocks of this many. The last block is filled with zeros.
  static constexpr size_t kBlockCount = 32;

  /// No codec takes more, for each value of a block.
  static constexpr size_t kMostValueBytes = 2;

  using Encode = void (*)(std::byte* out, const void* values, size_t count);
  using Decode = void (*)(void* values, const std::byte* in, size_t count);

  size_t blockBytes = 0;
  Encode encode = nullptr;
  Decode decode = nullptr;
  Decode add = nullptr;

  /// Leaves what encode() lost of the values, or zero where that is not finite.
  Decode subtract = nullptr;

  size_t bytesOf(size_t count) const {
    return (count + kBlockCount - 1) / kBlockCount * blockBytes;
  }
};

/// Packs floats of one width, and gives back every bit of any bytes. See reduce/lossless.h.
struct LosslessCodec {
  /// Returns the length, or 0 if `out` is too short.
  size_t (*encode)(std::span<std::byte> out, std::span<const std::byte> values) = nullptr;

  /// False unless `in` is exactly the code of so many bytes.
  bool (*decode)(std::span<std::byte> values, std::span<const std::byte> in) = nullptr;
};

/// `compression` is lossy, and `partialSize` is 4 or 8.
const Codec& codecFor(Compression compression, size_t partialSize);

}  // namespace allfold::detail
