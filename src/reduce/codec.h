// The codecs that compress messages between hosts. docs/compression.md has their formats and error
// bounds.
#pragma once

#include <allfold/options.h>

#include <cstddef>
#include <span>

namespace allfold::detail {

/// A lossy codec. Its kernels work on unrounded sums, of float32 or of float64, at any alignment.
/// They must run under DefaultFloatModes.
struct Codec {
  /// Values are compressed in blocks of this many. The last block is filled with zeros.
  static constexpr size_t kBlockCount = 32;

  /// No codec needs more bytes than this for each value of a block.
  static constexpr size_t kMostValueBytes = 2;

  using Encode = void (*)(std::byte* out, const void* values, size_t count);
  using Decode = void (*)(void* values, const std::byte* in, size_t count);

  size_t blockBytes = 0;
  Encode encode = nullptr;
  Decode decode = nullptr;
  Decode add = nullptr;

  /// Subtracts the decoded values from `values`, which leaves the error of encode(). An error that
  /// is not finite becomes zero.
  Decode subtract = nullptr;

  size_t bytesOf(size_t count) const {
    return (count + kBlockCount - 1) / kBlockCount * blockBytes;
  }
};

/// A lossless codec for floats of one width. It restores any bytes exactly, even if they are not
/// such floats. See reduce/lossless.h.
struct LosslessCodec {
  /// Returns the encoded length, or 0 if `out` is too short.
  size_t (*encode)(std::span<std::byte> out, std::span<const std::byte> values) = nullptr;

  /// Returns false unless `in` is exactly an encoding of values.size() bytes.
  bool (*decode)(std::span<std::byte> values, std::span<const std::byte> in) = nullptr;
};

/// Returns the codec for `compression`, which must be lossy. `partialSize` must be 4 or 8.
const Codec& codecFor(Compression compression, size_t partialSize);

}  // namespace allfold::detail
