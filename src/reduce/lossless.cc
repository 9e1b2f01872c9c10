#include "reduce/lossless.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"
#include "reduce/kernels.h"

namespace allfold::detail {
namespace {

/// Comes before each part's bytes.
struct PartHeader {
  uint32_t codec : 2;  // 0 for a copy, and otherwise the logarithm of the floats' width.
  uint32_t bytes : 30;
};
static_assert(sizeof(PartHeader) == sizeof(uint32_t));

constexpr uint32_t kLongestPause = 32;

// A shorter part is not packed, because the codec's block would be mostly padding.
constexpr size_t kLeastPackedBytes = 256;

}  // namespace

size_t floatWidthOf(DataType type, size_t valueBytes) {
  if (type == DataType::complex64 || type == DataType::complex128) {
    return sizeOf(type) / 2;
  }
  if (type < DataType::float16 || type > DataType::float8_e5m2 || valueBytes % 2 != 0) {
    return 0;
  }
  return std::min(size_t{1} << std::countr_zero(valueBytes), sizeof(double));
}

size_t PackedWriter::lengthOf(const std::byte* message) {
  uint64_t length = 0;
  std::memcpy(&length, message, sizeof(length));
  return length;
}

void PackedWriter::open(std::byte* message, bool continues) {
  message_ = message;
  if (const uint64_t length = capacityFor(0, 0); !continues) {
    std::memcpy(message, &length, sizeof(length));
  }
}

void PackedWriter::grow(size_t bytes) {
  const uint64_t length = lengthOf(message_) + bytes;
  std::memcpy(message_, &length, sizeof(length));
}

void PackedWriter::add(std::span<const std::byte> values, size_t width) {
  std::byte* const start = message_ + lengthOf(message_);
  std::byte* const out = start + sizeof(PartHeader);
  size_t bytes = 0;
  const bool isWorthIt = width > 0 && values.size() >= kLeastPackedBytes;
  if (isWorthIt && untried_ > 0) {
    --untried_;
  } else if (isWorthIt) {
    // A saving of under a sixty-fourth is not worth the receiver's time.
    bytes = kernels().losslessCodecs[std::countr_zero(width) - 1].encode(
        {out, values.size() - values.size() / 64}, values);
    untried_ = pause_ = bytes > 0 ? 0 : std::min(2 * pause_ + 1, kLongestPause);
  }
  PartHeader header{};
  header.codec = (bytes > 0 ? std::countr_zero(width) : 0) & 3;
  header.bytes = (bytes > 0 ? bytes : values.size()) & ((1U << 30) - 1);
  if (bytes == 0) {
    copyBytes(out, values.data(), values.size());
  }
  std::memcpy(start, &header, sizeof(header));
  grow(sizeof(header) + header.bytes);
}

void PackedWriter::addPacked(std::span<const std::byte> part) {
  copyBytes(message_ + lengthOf(message_), part.data(), part.size());
  grow(part.size());
}

PackedReader::PackedReader(std::span<const std::byte> buffer, int sender) : sender_(sender) {
  constexpr size_t kEmpty = PackedWriter::capacityFor(0, 0);
  check(buffer.size() >= kEmpty);
  const size_t length = PackedWriter::lengthOf(buffer.data());
  check(length >= kEmpty && length <= buffer.size());
  rest_ = buffer.first(length).subspan(kEmpty);
}

std::span<const std::byte> PackedReader::next(size_t valueBytes) {
  PartHeader header{};
  check(rest_.size() >= sizeof(header));
  std::memcpy(&header, rest_.data(), sizeof(header));
  const size_t bytes = header.bytes;
  check(bytes <= rest_.size() - sizeof(header) &&
        (header.codec == 0 ? bytes == valueBytes : bytes < valueBytes));
  const std::span part = rest_.first(sizeof(header) + bytes);
  rest_ = rest_.subspan(part.size());
  return part;
}

void PackedReader::read(std::span<std::byte> values) {
  const std::span part = next(values.size());
  PartHeader header{};
  std::memcpy(&header, part.data(), sizeof(header));
  const std::span bytes = part.subspan(sizeof(header));
  if (header.codec == 0) {
    copyBytes(values.data(), bytes.data(), bytes.size());
  } else {
    check(kernels().losslessCodecs[header.codec - 1].decode(values, bytes));
  }
}

void PackedReader::check(bool holds) const {
  if (!holds) {
    throw Error(ErrorCode::remote, concat("a packed message from rank ", sender_, " is damaged"),
                sender_);
  }
}

}  // namespace allfold::detail
