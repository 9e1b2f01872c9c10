#include "run/parcels.h"

#include "schedule/handshake_pattern.h"

namespace allfold::detail {
namespace {

struct Header {
  uint64_t length;  // See Message::selfSized.
  Agreement verdict;
};

struct Label {
  uint16_t first;
  uint16_t last;
  uint32_t bytes : 31;
  uint32_t isPartial : 1;
};

using Count = uint32_t;

static_assert(sizeof(Header) % Reduction::kMaxAlignment == 0);
static_assert(sizeof(Header) + sizeof(Count) == HandshakePattern::kHeaderBytes);
static_assert(sizeof(Label) == HandshakePattern::kLabelBytes);
static_assert(Communicator::kMaxRanks - 1 <= UINT16_MAX);

size_t startAfter(size_t end, bool aligned) {
  return aligned ? roundUp(end, Reduction::kMaxAlignment) : end;
}

template <typename T>
T readAt(const std::byte* data) {
  T value{};
  std::memcpy(static_cast<void*>(&value), data, sizeof(value));
  return value;
}

}  // namespace

std::byte* CallMemory::take(size_t bytes) {
  constexpr size_t kLeastChunk = 16 * kKiB;
  bytes = roundUp(bytes, kCacheLineBytes);
  if (used_ > 0 && used_ + bytes > chunks_[chunk_].bytes) {
    ++chunk_;
    used_ = 0;
  }
  if (chunk_ == chunks_.size()) {
    chunks_.emplace_back();
  }
  Chunk& chunk = chunks_[chunk_];
  if (chunk.bytes == 0 || bytes > chunk.bytes) {
    chunk.bytes = 0;  // Marks the chunk as empty in case reserve() throws.
    chunk.memory.reserve(std::max(bytes, kLeastChunk));
    chunk.bytes = std::max(bytes, kLeastChunk);
  }
  return chunk.memory.data() + std::exchange(used_, used_ + bytes);
}

void CallMemory::leak() {
  for (Chunk& chunk : chunks_) {
    chunk.memory.leak();
  }
  chunks_.clear();
  reset();
}

void Columns::copy(std::span<const std::byte> from, std::byte* to) const {
  if (step == 1) {
    std::ranges::copy(from, to);
    return;
  }
  const size_t bytes = from.size() / count;
  for (size_t column = first; column < count; column += step) {
    to = std::ranges::copy(from.subspan(column * bytes, bytes), to).out;
  }
}

std::span<std::byte> writeMessage(const Agreement& verdict, std::span<const Parcel> parcels,
                                  const Columns& columns, bool aligned, CallMemory& memory) {
  size_t labels = sizeof(Header);
  for (const Parcel& parcel : parcels) {
    labels = startAfter(labels, aligned) + parcel.data.size() / columns.step;
  }
  const Header header{labels + parcels.size() * sizeof(Label) + sizeof(Count), verdict};
  std::byte* message = memory.take(header.length);
  std::memcpy(message, &header, sizeof(header));
  size_t end = sizeof(Header);
  for (const auto& [leaves, form, data] : parcels) {
    const size_t start = startAfter(end, aligned);
    std::fill(message + end, message + start, std::byte{});
    columns.copy(data, message + start);
    end = start + data.size() / columns.step;
    const Label label{static_cast<uint16_t>(leaves.first), static_cast<uint16_t>(leaves.end - 1),
                      static_cast<uint32_t>(end - start) & INT32_MAX,
                      form == Form::partial ? 1U : 0U};
    std::memcpy(message + std::exchange(labels, labels + sizeof(label)), &label, sizeof(label));
  }
  const auto count = static_cast<Count>(parcels.size());
  std::memcpy(message + labels, &count, sizeof(count));
  return {message, header.length};
}

Agreement verdictOf(const std::byte* message) {
  return readAt<Header>(message).verdict;
}

bool readParcels(const std::byte* message, bool aligned, std::vector<Parcel>& parcels) {
  const auto length = readAt<uint64_t>(message);
  if (length < sizeof(Header) + sizeof(Count)) {
    return false;
  }
  const size_t count = readAt<Count>(message + length - sizeof(Count));
  if (count * sizeof(Label) > length - sizeof(Header) - sizeof(Count)) {
    return false;
  }
  const size_t labels = length - sizeof(Count) - count * sizeof(Label);
  size_t end = sizeof(Header);
  for (size_t index = 0; index < count; ++index) {
    const auto label = readAt<Label>(message + labels + index * sizeof(Label));
    const size_t start = startAfter(end, aligned);
    end = start + label.bytes;
    if (end > labels) {
      return false;
    }
    parcels.push_back({{label.first, label.last + 1U},
                       label.isPartial != 0 ? Form::partial : Form::element,
                       {message + start, message + end}});
  }
  return end == labels;
}

}  // namespace allfold::detail
