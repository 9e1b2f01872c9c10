// Messages of floats that have been packed without loss. docs/compression.md has their layout.
//
// A message consists of its length and a sequence of parts, each of which is packed independently.
// So a rank can assemble a message from parts of messages that it has received, without unpacking
// them.
#pragma once

#include <allfold/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace allfold::detail {

/// Returns the size of the floats that make up a value of `valueBytes`, where the value is an
/// element of `type` or a partial result for that type. Returns 0 for values that are not worth
/// packing.
size_t floatWidthOf(DataType type, size_t valueBytes);

/// Writes messages, one after the other.
class PackedWriter {
 public:
  /// The largest possible size of a message with `parts` parts that hold `bytes` in all before
  /// packing.
  static constexpr size_t capacityFor(size_t bytes, size_t parts) {
    return sizeof(uint64_t) + parts * sizeof(uint32_t) + bytes;
  }

  /// The current length in bytes of a message that open() has started.
  static size_t lengthOf(const std::byte* message);

  /// Makes `message` the one that later parts are appended to. It starts out empty unless
  /// `continues` is set.
  void open(std::byte* message, bool continues);

  /// Appends `values`, which must be less than 1 GiB, as one part. They are packed as floats of
  /// `width` bytes. If `width` is 0, or if packing does not shrink them, they are copied unchanged.
  void add(std::span<const std::byte> values, size_t width);

  /// Appends a part that is already packed, as PackedReader::next() returns it.
  void addPacked(std::span<const std::byte> part);

 private:
  void grow(size_t bytes);

  std::byte* message_ = nullptr;
  // After a part fails to shrink, the next `pause_` parts are copied without an attempt to pack
  // them, and `untried_` counts those down. The pause doubles with each failure in a row.
  uint32_t pause_ = 0;
  uint32_t untried_ = 0;
};

/// Reads one message, and trusts nothing in it. If it is damaged, a call throws ErrorCode::remote.
class PackedReader {
 public:
  PackedReader() = default;

  /// `buffer` begins with the message. `sender` is the rank to name in errors.
  PackedReader(std::span<const std::byte> buffer, int sender);

  /// Returns the next part with its header, still packed. `valueBytes` is its size when unpacked,
  /// and the part is at most that plus the header.
  std::span<const std::byte> next(size_t valueBytes);

  /// Unpacks the next part.
  void read(std::span<std::byte> values);

  /// Checks that no part is left.
  void finish() const { check(rest_.empty()); }

 private:
  void check(bool holds) const;

  std::span<const std::byte> rest_;
  int sender_ = 0;
};

}  // namespace allfold::detail
