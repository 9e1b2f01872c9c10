#include "run/executor.h"

#include <algorithm>
#include <bit>

namespace allfold::detail {
namespace {

static_assert(kSlots <= Transport::kMaxBatches);

size_t divideUp(size_t count, size_t divisor) {
  return (count + divisor - 1) / divisor;
}

}  // namespace

// Segments are of one length, and units are whole cache lines where they can be.
void Executor::prepare(const Call& call, const Reducer& reducer, const Program& program,
                       size_t unitLimit) {
  call_ = &call;
  reducer_ = &reducer;
  program_ = &program;
  stagedAhead_ = false;
  const bool compressed = program.key.problem.compressed;
  const size_t line = compressed
                          ? Codec::kBlockCount
                          : kCacheLineBytes >> std::min(std::countr_zero(reducer.elementSize), 6);
  const size_t perUnit = divideUp(call.count, program.units);
  // Where only some ranks give, they and the others overlap only if there are several segments.
  if (const Pattern& pattern = call.pattern();
      program.slotBytes > 0 && !program.usesNetwork && pattern.givers != pattern.getters) {
    const size_t least = program.lockstep ? 32 * kKiB : 8 * kKiB;  // A barrier takes longer.
    unitLimit = std::min(unitLimit, std::max(perUnit / 8, least / reducer.elementSize));
  }
  const size_t limit = unitLimit < line ? unitLimit : unitLimit & ~(line - 1);
  const size_t even = perUnit <= limit ? perUnit : divideUp(perUnit, divideUp(perUnit, limit));
  unit_ = std::min((even + line - 1) & ~(line - 1), limit);
  // Which rank compresses a value decides its bits, so that must not depend on the unit.
  stride_ = compressed && program.units > 1 ? roundUp(perUnit, line) : unit_;
  segmentCount_ = compressed ? unit_ : unit_ * program.units;
  segments_ = perUnit <= limit ? 1 : divideUp(perUnit, unit_);

  packs_ = !memory_.reaches(call, program);
  const size_t packed = packs_ ? packedBlocks(call.pattern(), call.size) * segmentCount_ : 0;
  laneBytes_ =
      roundUp(packed * reducer.elementSize + program.scratchBytes * unit_, kCacheLineBytes);
  scratch_ = memory_.reserve(std::min(program.lanes, segments_) * laneBytes_);
  unitBytes_ = {stride_ * reducer.elementSize, stride_ * reducer.elementSize, unit_, unit_};
  blockBytes_ = reducer.elementSize * (packs_                     ? segmentCount_
                                       : call.variable == nullptr ? call.count
                                                                  : 0);
  if (program.slotBytes > 0) {
    slotBytes_ = program.lockstep ? roundUp(program.slotBytes * unit_, kApart) : kSlotBytes;
    host_->staging.commit((program.lockstep ? program.lanes : kSlots) * slotBytes_);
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

// A segment starts every few ticks, and at each tick all that have started run one stage.
void Executor::run() {
  slotFreeAt_.fill(std::nullopt);  // The handshake has shown that the peers' last call is over.
  const size_t stages = program_->stages.size();
  const size_t pace = program_->lanes == stages ? 1 : divideUp(stages, program_->lanes);
  size_t oldest = 0;
  size_t started = 0;
  for (size_t tick = 0; oldest < segments_; ++tick) {
    started += started < segments_ && tick == started * pace ? 1 : 0;
    for (size_t segment = started; segment-- > oldest;) {
      runStage(segment, tick - segment * pace);
    }
    oldest += tick == oldest * pace + stages - 1 ? 1 : 0;
    if (program_->lockstep) {
      host_->handshake.agree(call_->signature);
    }
  }
  if (program_->usesHost && !program_->drains && !program_->lockstep) {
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
  if (program_->lockstep) {
    lane.stagingOffset = index * slotBytes_;
    return;
  }
  lane.slot = (firstSlot_ + (program_->drains ? index : segment)) % kSlots;
  // Lines that a peer has only read are slow to take back until its L2 has dropped them, so large
  // calls go through all of the slot. After a reply, or with string stores, they are best kept hot.
  lane.slotOffset = 0;
  if (!program_->replies && call_->count * reducer_->elementSize > 32 * kKiB) {
    const size_t used = slotUsed_[lane.slot];
    const bool fits = used + program_->slotBytes * unit_ <= kSlotBytes;
    lane.slotOffset = fits && !host_->group.arena().hasFastStringStores() ? used : 0;
  }
  lane.stagingOffset = lane.slot * slotBytes_ + lane.slotOffset;
  if (const std::optional<uint64_t> free = slotFreeAt_[lane.slot]) {
    host_->group.forEachPeer([&](int peer) { awaitStage(peer, *free); });
  }
}

void Executor::beginSegment(Lane& lane, size_t segment) {
  lane.offset = segment * segmentCount_;
  lane.unit = stride_ == unit_ ? unit_ : std::min(unit_, stride_ - lane.offset);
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
  lane.starts = {inSegment(call_->in), inSegment(call_->out), scratch_ + index * laneBytes_,
                 stages ? host_->staging.own() + lane.stagingOffset : nullptr};
  if (!packs_) {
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
  scratch += packedBlocks(pattern, call.size) * blockBytes_;
  for (int block = 0; block < call.inputBlocks(); ++block) {
    if (const Slice part = partOf(lane, call.inputBlock(block)); part.count > 0) {
      memory_.read(call, in + static_cast<size_t>(block) * blockBytes_, part);
    }
  }
}

void Executor::endSegment(const Lane& lane) {
  if (program_->slotBytes > 0 && !program_->drains && !program_->lockstep) {
    slotFreeAt_[lane.slot] = lane.stage;
    slotUsed_[lane.slot] = roundUp(lane.slotOffset + program_->slotBytes * unit_, kApart);
  }
  for (int block = 0; packs_ && block < call_->outputBlocks(); ++block) {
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
  for (const Step& step : stage.steps) {
    const size_t count = countOf(lane, step.piece);
    if (count == 0) {
      continue;
    }
    moved += count;
    Operands operands{step,
                      count,
                      {sources_.data(), step.sources.size()},
                      {outs_.data(), step.outs.size()},
                      stores,
                      lane.offset + step.piece.first * stride_};
    for (size_t index = 0; index < operands.sources.size(); ++index) {
      operands.sources[index] = addressOf(lane, step.sources[index]);
    }
    for (size_t index = 0; index < operands.outs.size(); ++index) {
      operands.outs[index] = addressOf(lane, step.outs[index]);
    }
    if (!packs_ && (step.outs.size() > 1 || !call_->plainInput() || !call_->plainOutput())) {
      findBuffers(lane, operands);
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
  return moved;
}

void Executor::findBuffers(const Lane& lane, Operands& operands) const {
  const Step& step = operands.step;
  for (size_t index = 0; index < step.sources.size(); ++index) {
    if (const Place& place = step.sources[index]; place.isOwn(Space::input)) {
      operands.input = &operands.sources[index];
      operands.inputOffset = offsetOf(lane, place);
      operands.nextInputOffset = operands.inputOffset + segmentCount_;
    }
  }
  if (step.outs.front().isOwn(Space::output)) {
    operands.outputOffset = offsetOf(lane, step.outs.front());
  }
}

bool Executor::post(const Lane& lane, const Stage& stage) {
  const size_t blocks = call_->pattern().scatters() || call_->pattern().gathers() ? call_->size : 1;
  const bool streamed = call_->count * reducer_->elementSize >= leastStreamedBytes_ / blocks;
  const auto convert = [&](const auto& transfers, std::vector<Message>& messages) {
    messages.clear();
    for (const auto& [peer, piece, form, place] : transfers) {
      if (const size_t count = countOf(lane, piece); count > 0) {
        const size_t bytes = form == Form::compressed ? call_->codec->bytesOf(count)
                                                      : count * reducer_->sizeOf(form);
        // If the block fills the next segment too, that repeats every step on the way of this data.
        const bool followed = segments_ > 1 && stride_ == unit_ &&
                              lane.offset + 2 * segmentCount_ <= call_->block(piece.block).count;
        messages.push_back({.peer = peer,
                            .data = addressOf(lane, place),
                            .bytes = bytes,
                            .streamed = streamed,
                            .followed = followed});
      }
    }
  };
  convert(stage.sends, sends_);
  convert(stage.receives, receives_);
  if (sends_.empty() && receives_.empty() && !network_.isCollective()) {
    return false;
  }
  network_.post(sends_, receives_);
  return true;
}

inline size_t Executor::countOf(const Lane& lane, const Piece& piece) const {
  const size_t first = lane.offset + piece.first * stride_;
  const size_t total = call_->block(piece.block).count;
  return first < total ? std::min(piece.units * lane.unit, total - first) : 0;
}

Slice Executor::partOf(const Lane& lane, Slice block) const {
  const size_t skip = std::min(lane.offset, block.count);
  return {block.offset + skip, std::min(segmentCount_, block.count - skip)};
}

size_t Executor::offsetOf(const Lane& lane, const Place& place) const {
  const size_t start = place.space == Space::output  ? call_->outputBlock(place.block).offset
                       : place.member == Place::kOwn ? call_->inputBlock(place.block).offset
                                                     : call_->startIn(place.member);
  return start + lane.offset + place.offset * stride_;
}

inline std::byte* Executor::addressOf(const Lane& lane, const Place& place) const {
  if (place.member != Place::kOwn || (blockBytes_ == 0 && place.space <= Space::output)) {
    return farAddressOf(lane, place);
  }
  const auto space = static_cast<size_t>(place.space);
  return lane.starts[space] + static_cast<size_t>(place.block) * blockBytes_ +
         place.offset * unitBytes_[space];
}

std::byte* Executor::farAddressOf(const Lane& lane, const Place& place) const {
  if (place.space == Space::slot) {
    return host_->staging.of(place.member) + lane.stagingOffset + place.offset * unit_;
  }
  std::byte* buffer = place.member != Place::kOwn ? host_->peers.bufferOf(place.member, place.space)
                      : place.space == Space::input ? const_cast<std::byte*>(call_->in)
                                                    : call_->out;
  return buffer + offsetOf(lane, place) * reducer_->elementSize;
}

}  // namespace allfold::detail
