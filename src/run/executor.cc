#include "run/executor.h"

#include <algorithm>
#include <bit>

namespace allfold::detail {
namespace {

static_assert(kMostLanes <= Transport::kMaxBatches);

constexpr size_t kMostCopiedBytes = 64 * kKiB;

size_t divideUp(size_t count, size_t divisor) {
  return (count + divisor - 1) / divisor;
}

}  // namespace

// Segments are of one length, and units are whole cache lines where they can be. On the network,
// rounding a very short one up would leave the last ranks without a part.
void Executor::chooseUnit(size_t unitLimit) {
  const Program& program = *program_;
  const size_t elementSize = reducer_->elementSize;
  const bool compressed = program.key.problem.compressed;
  const size_t line = compressed ? Codec::kBlockCount
                                 : kCacheLineBytes >> std::min(std::countr_zero(elementSize), 6);
  const size_t perUnit = divideUp(call_->count, program.units);
  // Where only some ranks give, they and the others overlap only if there are several segments.
  if (const Pattern& pattern = call_->pattern();
      program.slotBytes > 0 && !program.usesNetwork && pattern.givers != pattern.getters) {
    const size_t least = program.lockstep ? 32 * kKiB : 8 * kKiB;  // A barrier takes longer.
    unitLimit = std::min(unitLimit, std::max(perUnit / 8, least / elementSize));
  }
  const bool isShort = program.usesNetwork && !compressed && unitLimit < 16 * line;
  const size_t limit = unitLimit < line || isShort ? unitLimit : unitLimit & ~(line - 1);
  const size_t even = perUnit <= limit ? perUnit : divideUp(perUnit, divideUp(perUnit, limit));
  room_ = (even + line - 1) & ~(line - 1);
  unit_ = program.usesNetwork && !compressed && even < 16 * line ? even : std::min(room_, limit);
  room_ = room_ <= program.unitCapacity ? room_ : unit_;
  // Which rank compresses a value decides its bits, so that must not depend on the unit.
  stride_ = call_->pattern().hasBlocks() ? 0 : compressed ? roundUp(perUnit, line) : unit_;
  segmentCount_ = compressed ? unit_ : unit_ * program.units;
  segments_ = perUnit <= limit ? 1 : divideUp(perUnit, unit_);
}

void Executor::prepare(const Call& call, const Reducer& reducer, const Program& program,
                       size_t unitLimit) {
  call_ = &call;
  reducer_ = &reducer;
  program_ = &program;
  stagedAhead_ = false;
  chooseUnit(unitLimit);
  packs_ = !memory_.reaches(call, program);
  blockBytes_ = segmentCount_ * reducer.elementSize;
  const size_t packed = packs_ ? packedBlocks(call.pattern(), call.size) * blockBytes_ : 0;
  laneBytes_ =
      roundUp(packed, kCacheLineBytes) + roundUp(program.scratchBytes * room_, kCacheLineBytes);
  scratch_ = memory_.reserve(movesData_ ? std::min(program.lanes, segments_) * laneBytes_ : 0);
  const bool hasBlocks = call.pattern().hasBlocks();
  const size_t spacing = !hasBlocks ? stride_ : packs_ ? unit_ : call.count;
  unitBytes_ = {spacing * reducer.elementSize, spacing * reducer.elementSize, room_, room_};
  isEven_ = program.ranksByPosition.empty() && (packs_ || call.variable == nullptr);
  isDense_ =
      !program.key.problem.compressed && (!hasBlocks || (isEven_ && !packs_ && segments_ == 1));
  if (program.slotBytes > 0) {
    slotBytes_ = program.fitsSlots() ? roundUp(program.slotBytes * room_, kApart) : kSlotBytes;
    const size_t slots = program.fitsSlots() ? std::min(program.lanes, segments_) : kSlots;
    host_->staging.commit(movesData_ ? slots * slotBytes_ : 0);
  }
  if (lanes_.size() < program.lanes) {
    lanes_.resize(program.lanes);
  }
  if (sources_.size() < program.widestStep) {
    outs_.resize(program.widestStep);
    sources_.resize(program.widestStep);
  }
}

void Executor::stageAhead() {
  beginSegment(lanes_.front(), 0);
  runFirstSteps(lanes_.front());
  stagedAhead_ = true;
}

// The segments that have anything for this rank to do. It has no part in others' blocks if each
// goes straight from one rank to another.
size_t Executor::busySegments() const {
  const Call& call = *call_;
  if (call.variable == nullptr || program_->lockstep || !call.pattern().isPairwise()) {
    return segments_;
  }
  size_t longest = 1;
  for (int block = 0; block < call.inputBlocks(); ++block) {
    longest = std::max(longest, call.inputBlock(block).count);
  }
  for (int block = 0; block < call.outputBlocks(); ++block) {
    longest = std::max(longest, call.outputBlock(block).count);
  }
  return divideUp(longest, unit_);
}

// A segment starts every few ticks, and at each tick all that have started run one stage.
void Executor::run() {
  slotFreeAt_.fill(std::nullopt);  // The handshake has shown that the peers' last call is over.
  const size_t stages = program_->stages.size();
  const size_t pace = program_->lanes == stages ? 1 : divideUp(stages, program_->lanes);
  const size_t busy = busySegments();
  const uint64_t before = stages_;
  const bool counts = program_->usesHost && !program_->lockstep;
  size_t oldest = 0;
  size_t started = 0;
  for (size_t tick = 0; oldest < busy; ++tick) {
    started += started < segments_ && tick == started * pace ? 1 : 0;
    for (size_t segment = started; segment-- > oldest;) {
      if (segment < busy) {
        runStage(segment, tick - segment * pace);
      } else if (counts) {
        ++stages_;
      }
    }
    oldest += tick == oldest * pace + stages - 1 ? 1 : 0;
    if (program_->lockstep) {
      host_->handshake.agree(call_->signature);
    }
  }
  if (counts && busy < segments_) {
    host_->group.publish(host_->group.own().stages.value, stages_ = before + segments_ * stages);
  }
  if (counts && !program_->drains && !program_->fitsSlots()) {
    firstSlot_ = (firstSlot_ + segments_) % kSlots;
  }
}

void Executor::runStage(size_t segment, size_t index) {
  Lane& lane = lanes_[segment % std::max<size_t>(program_->lanes, 1)];
  const Stage& stage = program_->stages[index];
  const bool ahead = stagedAhead_ && segment == 0;
  const bool isLast = index + 1 == program_->stages.size();
  if (index == 0 && !ahead) {
    beginSegment(lane, segment);
  }
  if (lane.posted) {
    network_.wait(policy_);
  }
  if ((index > 1 || !ahead) && !program_->lockstep) {
    for (const int member : stage.awaited) {
      awaitStage(member, lane.stage);
    }
  }
  if (index > 0) {
    runSteps(lane, stage, program_->replies ? Stores::ordinary : stores_.best());
  } else if (!ahead) {
    runFirstSteps(lane);
  }
  if (lane.posted) {
    memory_.endRound();
  }
  if (program_->usesHost && !program_->lockstep) {
    lane.stage = ++stages_;
    // Nobody waits for these, since a handshake or the replies say as much.
    const bool implied =
        (ahead && index == 0) || (isLast && (program_->drains || segment + 1 == segments_));
    if (!implied) {
      host_->group.publish(host_->group.own().stages.value, stages_);
    }
  }
  lane.posted = !isLast && program_->usesNetwork && post(lane, stage);
  if (isLast) {
    endSegment(lane);
  }
}

void Executor::awaitStage(int member, uint64_t stage) const {
  host_->group.await(member, host_->group.part(member).stages.value, stage);
}

// Returns once the peers are done with it.
void Executor::chooseSlot(Lane& lane, size_t segment) {
  const auto index = static_cast<size_t>(&lane - lanes_.data());
  lane.slot =
      program_->fitsSlots() ? index : (firstSlot_ + (program_->drains ? index : segment)) % kSlots;
  // Lines that a peer has only read are slow to take back until its L2 has dropped them, so large
  // calls go through all of the slot. After a reply, or with string stores, they are best kept hot.
  lane.slotOffset = 0;
  if (!program_->replies && !program_->fitsSlots() &&
      call_->count * reducer_->elementSize > 32 * kKiB) {
    const size_t used = slotUsed_[lane.slot];
    const bool fits = used + program_->slotBytes * room_ <= kSlotBytes;
    lane.slotOffset = fits && !host_->group.arena().hasFastStringStores() ? used : 0;
  }
  lane.stagingOffset = lane.slot * slotBytes_ + lane.slotOffset;
  if (const std::optional<uint64_t> free = slotFreeAt_[lane.slot]) {
    host_->group.forEachPeer([&](int peer) { awaitStage(peer, *free); });
  }
}

void Executor::beginSegment(Lane& lane, size_t segment) {
  lane.offset = segment * segmentCount_;
  lane.unit = stride_ <= unit_ ? unit_ : std::min(unit_, stride_ - lane.offset);
  const auto index = static_cast<size_t>(&lane - lanes_.data());
  const bool stages = program_->slotBytes > 0;
  if (stages) {
    chooseSlot(lane, segment);
  }
  // Programs never write the input, as the verifier proves. A buffer that is not used may be null.
  const auto inSegment = [&](const std::byte* buffer) {
    return const_cast<std::byte*>(buffer) +
           (buffer != nullptr ? lane.offset * reducer_->elementSize : 0);
  };
  lane.starts = {inSegment(call_->in), inSegment(call_->out),
                 movesData_ ? scratch_ + index * laneBytes_ : nullptr,
                 stages ? host_->staging.own() + lane.stagingOffset : nullptr};
  if (!packs_ || !movesData_) {
    return;
  }
  const Call& call = *call_;
  const Pattern& pattern = call.pattern();
  auto& [in, out, scratch, slot] = lane.starts;
  std::byte* own = scratch + static_cast<size_t>(call.rank) * blockBytes_;
  in = pattern.gathers() && !pattern.scatters() ? own : scratch;
  out = !pattern.scatters() ? scratch
        : pattern.gathers() ? scratch + static_cast<size_t>(call.size) * blockBytes_
                            : own;
  scratch += roundUp(packedBlocks(pattern, call.size) * blockBytes_, kCacheLineBytes);
  for (int block = 0; block < call.inputBlocks(); ++block) {
    if (const Slice part = partOf(lane, call.inputBlock(block)); part.count > 0) {
      memory_.read(call, in + static_cast<size_t>(block) * blockBytes_, part);
    }
  }
}

void Executor::endSegment(const Lane& lane) {
  if (program_->slotBytes > 0 && !program_->drains && !program_->lockstep) {
    slotFreeAt_[lane.slot] = lane.stage;
    if (!program_->fitsSlots()) {
      slotUsed_[lane.slot] = roundUp(lane.slotOffset + program_->slotBytes * room_, kApart);
    }
  }
  for (int block = 0; packs_ && movesData_ && block < call_->outputBlocks(); ++block) {
    if (const Slice part = partOf(lane, call_->outputBlock(block)); part.count > 0) {
      memory_.write(*call_, part, lane.starts[1] + static_cast<size_t>(block) * blockBytes_);
    }
  }
}

// They only stage. With replies, the lines have come back with the right to write them.
void Executor::runFirstSteps(const Lane& lane) {
  const Stage& stage = program_->stages.front();
  if (stage.steps.empty() || program_->replies || !call_->plainInput()) {
    runSteps(lane, stage, Stores::ordinary);
  } else {
    stores_.stage(
        [&](Stores stores) { return runSteps(lane, stage, stores) * reducer_->elementSize; });
  }
}

size_t Executor::runSteps(const Lane& lane, const Stage& stage, Stores stores) {
  size_t moved = 0;
  for (const Step& step : movesData_ ? std::span(stage.steps) : std::span<const Step>()) {
    if (step.piece.units > 1 && !isDense_ && (step.usesBuffers || step.usesCodec())) [[unlikely]] {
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

[[gnu::always_inline]] inline void Executor::runStep(const Lane& lane, const Step& step,
                                                     Stores stores, size_t count, uint32_t units,
                                                     size_t elements) {
  Operands operands{step,
                    count,
                    {sources_.data(), step.sources.size()},
                    {outs_.data(), step.outs.size()},
                    stores,
                    lane.offset + (step.piece.first + units) * stride_};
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
  if (!packs_ && (step.outs.size() > 1 || !call_->plainInput() || !call_->plainOutput())) {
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
      operands.nextInputOffset = operands.inputOffset + segmentCount_;
    }
  }
  if (const Place& place = step.outs.front(); place.isOwn(Space::output)) {
    operands.outputOffset = offsetOf(lane, {Space::output, Place::kOwn, place.offset + units});
  }
}

bool Executor::post(const Lane& lane, const Stage& stage) {
  const size_t blocks = call_->pattern().hasBlocks() ? call_->size : 1;
  const bool streamed = call_->count * reducer_->elementSize >= leastStreamedBytes_ / blocks;
  // If the data fills the next segment too, that repeats every step on the way of this one.
  const auto isFollowed = [&](const Piece& piece) {
    const bool isKnown = stride_ <= unit_ && (call_->variable == nullptr || piece.units == 1);
    const size_t count = call_->variable != nullptr
                             ? call_->block(blockAt(piece.ofOutput, piece.first)).count
                             : call_->count;
    return segments_ > 1 && isKnown && lane.offset + 2 * segmentCount_ <= count;
  };
  const bool isSmall = segments_ == 1 && call_->count * reducer_->elementSize <= kMiB / blocks &&
                       !call_->pattern().isPairwise();
  const bool needsReceipts = streamed && lane.offset + 2 * segmentCount_ < call_->count;
  const auto convert = [&](const auto& transfers, std::vector<Message>& messages) {
    messages.clear();
    for (const auto& [peer, piece, form, place] : transfers) {
      if (piece.units == 0 && needsReceipts) {
        std::byte* byte = movesData_ ? &(*addressOf(lane, place, piece, form) = {}) : nullptr;
        messages.push_back({.peer = peer, .data = byte, .bytes = 1, .stable = true});
      } else if (const size_t count = countOf(lane, piece); count > 0) {
        messages.push_back({.peer = peer,
                            .data = movesData_ ? addressOf(lane, place, piece, form) : nullptr,
                            .bytes = bytesOf(form, count),
                            .streamed = streamed,
                            .followed = isFollowed(piece),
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
  return {block.offset + skip, std::min(segmentCount_, block.count - skip)};
}

size_t Executor::offsetOf(const Lane& lane, const Place& place) const {
  const int block = blockAt(false, place.offset);
  const size_t start = place.space == Space::output  ? call_->outputBlock(block).offset
                       : place.member == Place::kOwn ? call_->inputBlock(block).offset
                                                     : call_->startIn(place.member);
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
  if (packs_) {
    return lane.starts[static_cast<size_t>(place.space)] +
           static_cast<size_t>(blockAt(false, place.offset)) * blockBytes_;
  }
  std::byte* buffer = place.member != Place::kOwn ? host_->peers.bufferOf(place.member, place.space)
                      : place.space == Space::input ? const_cast<std::byte*>(call_->in)
                                                    : call_->out;
  return buffer + offsetOf(lane, place) * reducer_->elementSize;
}

}  // namespace allfold::detail
