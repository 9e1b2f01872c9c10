// What the executor does within one stage: it finds the data of each step and each message.
#include <algorithm>

#include "run/executor.h"

namespace allfold::detail {
namespace {

// See Message::cheapToCopy. A copy of this much takes a few microseconds.
constexpr size_t kMostCopiedBytes = 64 * kKiB;

}  // namespace

size_t Executor::runSteps(const Lane& lane, const Stage& stage, Stores stores) {
  size_t moved = 0;
  for (const Step& step : movesData_ ? std::span(stage.steps) : std::span<const Step>()) {
    if (step.packing.kind != Step::Packing::none) [[unlikely]] {
      runPacking(lane, step);
    } else if (step.piece.units > 1 && !isDense_ && (step.usesBuffers || step.usesCodec()))
        [[unlikely]] {
      moved += runUnitByUnit(lane, step, stores);
    } else if (const size_t count = countOf(lane, step.piece); count > 0) {
      moved += count;
      runStep(lane, step, stores, count);
    }
  }
  return moved;
}

[[gnu::noinline]] size_t Executor::runUnitByUnit(const Lane& lane, const Step& step,
                                                 Stores stores) {
  size_t elements = 0;
  for (uint32_t unit = 0; unit < step.piece.units; ++unit) {
    if (const size_t count = countOf(lane, step.piece.ofOutput, step.piece.first + unit);
        count > 0) {
      runStep(lane, step, stores, count, unit, elements);
      elements += roundUp(count, program_->key.granule());
    }
  }
  return elements;
}

// A unit without elements has no part in a message, and a message without any is never sent.
[[gnu::noinline]] void Executor::runPacking(const Lane& lane, const Step& step) {
  const auto startOf = [&](Place place) {
    place.skipped = 0;
    return addressOf(lane, place, {}, step.from);
  };
  const auto [kind, sourceUnits, sender] = step.packing;
  if (kind != Step::Packing::unpack) {
    writer_.open(startOf(step.outs.front()), step.outs.front().skipped > 0);
  }
  if (countOf(lane, step.piece) == 0) {
    return;
  }
  if (const Place& source = step.sources.front(); kind != Step::Packing::pack) {
    const Piece whole{step.piece.ofOutput, step.piece.first - source.skipped, sourceUnits};
    reader_ = {{startOf(source), capacityOf(lane, whole, step.from)},
               sender != Step::kOwnMessage ? sender : call_->rank};
    for (uint32_t unit = whole.first; unit < step.piece.first; ++unit) {
      if (const size_t count = countOf(lane, whole.ofOutput, unit); count > 0) {
        reader_.next(bytesOf(step.from, count));
      }
    }
  }
  runUnitByUnit(lane, step, Stores::ordinary);
  if (kind == Step::Packing::unpack) {
    reader_.finish();
  }
}

size_t Executor::capacityOf(const Lane& lane, const Piece& piece, Form form) const {
  return PackedWriter::capacityFor(bytesOf(form, countOf(lane, piece)), piece.units);
}

[[gnu::always_inline]] inline void Executor::runStep(const Lane& lane, const Step& step,
                                                     Stores stores, size_t count, uint32_t units,
                                                     size_t elements) {
  Operands operands{step,
                    count,
                    {sources_.data(), step.sources.size()},
                    {outs_.data(), step.outs.size()},
                    stores,
                    lane.offset + (step.piece.first + units) * stride_,
                    program_->lanes * segmentElements_};
  operands.reader = &reader_;
  operands.writer = &writer_;
  const auto find = [&](Place place, Form form) {
    const bool isCallers = place.space <= Space::output;
    place.offset += isCallers ? units : 0;
    return addressOf(lane, place, step.piece, form) +
           (isCallers || elements == 0 ? 0 : bytesOf(form, elements));
  };
  for (size_t index = 0; index < operands.sources.size(); ++index) {
    const bool isCompressed = index + step.compressedSources >= operands.sources.size();
    operands.sources[index] =
        find(step.sources[index], isCompressed ? Form::compressed : step.from);
  }
  for (size_t index = 0; index < operands.outs.size(); ++index) {
    operands.outs[index] = find(step.outs[index], step.to);
  }
  if (!bounces_ && (step.outs.size() > 1 || !call_->plainInput() || !call_->plainOutput())) {
    findBuffers(lane, operands, units);
  }
  if (const Place& source = step.sources.front(); program_->key.access == Access::singleCopy &&
                                                  source.space <= Space::output &&
                                                  source.member != Place::kOwn) {
    host_->peers.read(source.member, outs_.front(), sources_.front(),
                      count * reducer_->elementSize);
  } else {
    memory_.run(*call_, *reducer_, operands);
  }
}

void Executor::findBuffers(const Lane& lane, Operands& operands, uint32_t units) const {
  const Step& step = operands.step;
  for (size_t index = 0; index < step.sources.size(); ++index) {
    if (const Place& place = step.sources[index]; place.isOwn(Space::input)) {
      operands.input = &operands.sources[index];
      operands.inputOffset = offsetOf(lane, {Space::input, Place::kOwn, place.offset + units});
      operands.nextInputOffset = operands.inputOffset + segmentElements_;
    }
  }
  if (const Place& place = step.outs.front(); place.isOwn(Space::output)) {
    operands.outputOffset = offsetOf(lane, {Space::output, Place::kOwn, place.offset + units});
  }
}

// If the data fills the next segment too, that repeats every step on the way of this one.
bool Executor::isFollowed(const Lane& lane, const Piece& piece) const {
  const bool isKnown = stride_ <= unit_ && (call_->variable == nullptr || piece.units == 1);
  const size_t count = call_->variable != nullptr
                           ? call_->block(blockAt(piece.ofOutput, piece.first)).count
                           : call_->count;
  return segments_ > 1 && isKnown && lane.offset + 2 * segmentElements_ <= count;
}

// It lies in scratch, which is leaked if a failed call's sends cannot be cancelled.
Message Executor::packedMessage(const Lane& lane, const NetworkTransfer& transfer, bool isSend,
                                bool streamed) {
  const auto& [peer, piece, form, place] = transfer;
  const size_t capacity = capacityOf(lane, piece, form);
  Message message{.peer = peer,
                  .data = addressOf(lane, place, piece, form),
                  .bytes = capacity,
                  .selfSized = !isSend,
                  .streamed = streamed,
                  .stable = true,
                  .capacity = capacity};
  if (isSend) {
    message.bytes = PackedWriter::lengthOf(message.data);
    packed_.plainBytes += bytesOf(form, countOf(lane, piece));
    packed_.bytes += message.bytes;
  }
  return message;
}

bool Executor::post(const Lane& lane, const Stage& stage) {
  const size_t blocks = call_->pattern().hasBlocks() ? call_->size : 1;
  const bool streamed = call_->count * reducer_->elementSize >= leastStreamedBytes_ / blocks;
  const bool isSmall = segments_ == 1 && call_->count * reducer_->elementSize <= kMiB / blocks &&
                       !call_->pattern().isPairwise();
  // Ranks that all post together cannot run ahead, and their scratch may be on a GPU.
  const bool needsReceipts =
      streamed && !network_.isCollective() && lane.offset + 2 * segmentElements_ < call_->count;
  const auto convert = [&](const auto& transfers, std::vector<Message>& messages) {
    messages.clear();
    for (const NetworkTransfer& transfer : transfers) {
      const auto& [peer, piece, form, place] = transfer;
      const size_t count = countOf(lane, piece);
      if (piece.units == 0 && needsReceipts) {
        std::byte* byte = movesData_ ? &(*addressOf(lane, place, piece, form) = {}) : nullptr;
        messages.push_back({.peer = peer, .data = byte, .bytes = 1, .stable = true});
      } else if (count > 0 && program_->key.lossless) {
        messages.push_back(packedMessage(lane, transfer, &messages == &sends_, streamed));
      } else if (count > 0) {
        messages.push_back({.peer = peer,
                            .data = movesData_ ? addressOf(lane, place, piece, form) : nullptr,
                            .bytes = bytesOf(form, count),
                            .streamed = streamed,
                            .followed = isFollowed(lane, piece),
                            .cheapToCopy = isSmall && bytesOf(form, count) <= kMostCopiedBytes});
      }
    }
  };
  convert(stage.sends, sends_);
  convert(stage.receives, receives_);
  if (sends_.empty() && receives_.empty() && !network_.isCollective()) {
    return false;
  }
  network_.countSends(sends_);
  network_.post(sends_, receives_);
  return true;
}

inline int Executor::blockAt(bool ofOutput, size_t position) const {
  const std::span<const int> ranks = program_->ranksByPosition;
  return (ofOutput ? call_->size : 0) +
         (ranks.empty() ? static_cast<int>(position) : ranks[position]);
}

inline size_t Executor::countOf(const Lane& lane, bool ofOutput, size_t unit) const {
  const size_t first = lane.offset + unit * stride_;
  const size_t total =
      call_->variable != nullptr ? call_->block(blockAt(ofOutput, unit)).count : call_->count;
  return first < total ? std::min(lane.unit, total - first) : 0;
}

size_t Executor::extentOf(const Lane& lane, const Piece& piece) const {
  const size_t granule = program_->key.granule();
  if (!program_->key.isStrided()) {
    const size_t first = lane.offset + piece.first * stride_;
    return first < call_->count ? std::min(piece.units * unit_, call_->count - first) : 0;
  }
  if (stride_ == 0 && call_->variable == nullptr) {
    return piece.units * roundUp(countOf(lane, piece.ofOutput, 0), granule);
  }
  size_t extent = 0;
  for (uint32_t unit = piece.first; unit < piece.first + piece.units; ++unit) {
    extent += roundUp(countOf(lane, piece.ofOutput, unit), granule);
  }
  return extent;
}

inline size_t Executor::countOf(const Lane& lane, const Piece& piece) const {
  return piece.units == 1 ? countOf(lane, piece.ofOutput, piece.first) : extentOf(lane, piece);
}

inline size_t Executor::bytesOf(Form form, size_t count) const {
  return form == Form::compressed ? call_->codec->bytesOf(count) : count * reducer_->sizeOf(form);
}

Slice Executor::partOf(const Lane& lane, Slice block) const {
  const size_t skip = std::min(lane.offset, block.count);
  return {block.offset + skip, std::min(segmentElements_, block.count - skip)};
}

size_t Executor::offsetOf(const Lane& lane, const Place& place) const {
  const int block = blockAt(false, place.offset);
  const size_t start = place.space == Space::output ? call_->outputBlock(block).offset
                       : place.member != Place::kOwn && call_->pattern().isPairwise()
                           ? call_->startIn(place.member)
                           : call_->inputBlock(block).offset;
  return start + lane.offset + place.offset * stride_;
}

inline std::byte* Executor::addressOf(const Lane& lane, const Place& place, const Piece& piece,
                                      Form form) const {
  const auto space = static_cast<size_t>(place.space);
  std::byte* start = place.member != Place::kOwn || (!isEven_ && place.space <= Space::output)
                         ? farAddressOf(lane, place)
                         : lane.starts[space] + place.offset * unitBytes_[space];
  if (place.skipped > 0) [[unlikely]] {
    start +=
        bytesOf(form, extentOf(lane, {piece.ofOutput, piece.first - place.skipped, place.skipped}));
  }
  return start;
}

std::byte* Executor::farAddressOf(const Lane& lane, const Place& place) const {
  if (place.space == Space::slot) {
    return host_->staging.of(place.member) + lane.stagingOffset + place.offset * room_;
  }
  if (bounces_) {
    return lane.starts[static_cast<size_t>(place.space)] +
           static_cast<size_t>(blockAt(false, place.offset)) * blockBytes_;
  }
  std::byte* buffer = place.member != Place::kOwn ? host_->peers.bufferOf(place.member, place.space)
                      : place.space == Space::input ? const_cast<std::byte*>(call_->in)
                                                    : call_->out;
  return buffer + offsetOf(lane, place) * reducer_->elementSize;
}

}  // namespace allfold::detail
