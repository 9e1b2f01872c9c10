// Messages of floats that have been packed without loss. docs/compression.md has their layout.
//
// A message is its length and then parts, each of which is packed by itself. So a rank can put a
// message together from parts of others that it has received, without unpacking them.
#pragma once

#include <allfold/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace allfold::detail {

/// The size of the floats that a value of `valueBytes` consists of, if it is an element of `type`
/// or a partial result of such. It is 0 for values that are not worth packing.
size_t floatWidthOf(DataType type, size_t valueBytes);

/// Writes messages, one after the other.
class PackedWriter {
 public:
  /// The most that a message takes, if its parts have `bytes` in all.
  static constexpr size_t capacityFor(size_t bytes, size_t parts) {
    return sizeof(uint64_t) + parts * sizeof(uint32_t) + bytes;
  }

  /// Of a message that has been begun.
  static size_t lengthOf(const std::byte* message);

  /// Later parts go to the end of `message`. Unless it `continues`, it starts out empty.
  void open(std::byte* message, bool continues);

  /// Packs values of less than 1 GiB. With a `width` of 0, and if they do not shrink, they are
  /// copied.
  void add(std::span<const std::byte> values, size_t width);

  /// Takes what PackedReader::next() has returned.
  void addPacked(std::span<const std::byte> part);

 private:
  void grow(size_t bytes);

  std::byte* message_ = nullptr;
  // After a part that did not shrink, some are not tried. Their number doubles with each failure.
  uint32_t pause_ = 0;
  uint32_t untried_ = 0;
};

/// Reads one message, and trusts nothing in it. If it is damaged, a call throws ErrorCode::remote.
class PackedReader {
 public:
  PackedReader() = default;

  /// `buffer` begins with the message. `sender` is for errors.
  PackedReader(std::span<const std::byte> buffer, int sender);

  /// The next part as it is. It holds `valueBytes`, and takes at most its header more.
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
