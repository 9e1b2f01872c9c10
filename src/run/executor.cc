#include "run/executor.h"

#include <algorithm>
#include <bit>

namespace allfold::detail {

static_assert(kMostLanes <= Transport::kMaxBatches);

// On one flat host the slots start in the middle of a page. Large buffers from malloc start just
// after the start of one, and string stores are slow if their target is just above their source.
constexpr size_t kSlotSkew = 2 * kKiB;
static_assert(kSlots * kSlotBytes + kSlotSkew <= kStagingBytes);

// Cuts the call into segments of equal length, with units of whole cache lines. A very short unit
// on the network is not rounded up, since that would leave the last ranks without a part.
void Executor::chooseUnit(size_t unitLimit) {
  const Program& program = *program_;
  const size_t elementSize = reducer_->elementSize;
  const bool compressed = program.key.problem.compressed;
  const size_t line = compressed ? Codec::kBlockCount
                                 : kCacheLineBytes >> std::min(std::countr_zero(elementSize), 6);
  const size_t perUnit = divideUp(call_->count, program.units);
  // In a call with a root, senders and receivers work at the same time only on different segments.
  // So even a short call is cut into about four. Tuned on Zen 3 and Zen 5.
  if (const Pattern& pattern = call_->pattern();
      program.slotBytes > 0 && !program.usesNetwork && pattern.givers != pattern.getters) {
    const size_t least = program.lockstep ? 32 * kKiB : 8 * kKiB;  // A barrier takes longer.
    unitLimit = std::min(unitLimit, std::max(perUnit / 4, least / elementSize));
  }
  const size_t leastRounded = program.usesNetwork && !compressed ? 16 * line : 0;
  const size_t limit =
      unitLimit < std::max(line, leastRounded) ? unitLimit : unitLimit & ~(line - 1);
  const size_t even = perUnit <= limit ? perUnit : divideUp(perUnit, divideUp(perUnit, limit));
  room_ = (even + line - 1) & ~(line - 1);
  unit_ = even < leastRounded ? even : std::min(room_, limit);
  room_ = (room_ <= program.unitCapacity ? room_ : unit_) + program.key.slack();
  // Which rank compresses a value decides its bits, so that must not depend on the unit.
  stride_ = call_->pattern().hasBlocks() ? 0 : compressed ? roundUp(perUnit, line) : unit_;
  segmentElements_ = compressed ? unit_ : unit_ * program.units;
  segments_ = perUnit <= limit ? 1 : divideUp(perUnit, unit_);
}

void Executor::prepare(const Call& call, const Reducer& reducer, const Program& program,
                       size_t unitLimit) {
  call_ = &call;
  reducer_ = &reducer;
  program_ = &program;
  stagedAhead_ = false;
  packed_ = {};
  chooseUnit(unitLimit);
  bounces_ = !memory_.reaches(call, program);
  blockBytes_ = segmentElements_ * reducer.elementSize;
  const size_t bounced = bounces_ ? bounceBlocks(call.pattern(), call.size) * blockBytes_ : 0;
  laneBytes_ =
      roundUp(bounced, kCacheLineBytes) + roundUp(program.scratchBytes * room_, kCacheLineBytes);
  scratch_ = memory_.reserve(movesData_ ? std::min(program.lanes, segments_) * laneBytes_ : 0);
  const bool hasBlocks = call.pattern().hasBlocks();
  const size_t spacing = !hasBlocks ? stride_ : bounces_ ? unit_ : call.count;
  unitBytes_ = {spacing * reducer.elementSize, spacing * reducer.elementSize, room_, room_};
  isEven_ = program.ranksByPosition.empty() && (bounces_ || call.variable == nullptr);
  isDense_ =
      !program.key.problem.compressed && (!hasBlocks || (isEven_ && !bounces_ && segments_ == 1));
  if (program.slotBytes > 0) {
    slotBytes_ = program.fitsSlots() ? roundUp(program.slotBytes * room_, kApart) : kSlotBytes;
    const size_t bytes = program.fitsSlots() ? std::min(program.lanes, segments_) * slotBytes_
                                             : kSlots * kSlotBytes + kSlotSkew;
    host_->staging.commit(movesData_ ? bytes : 0);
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

// The number of segments in which this rank has work. If each block goes straight from one rank to
// another, the rank is done at the end of its own longest block.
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
      meetInLockstep();
    }
  }
  if (counts && busy < segments_) {
    host_->group.publish(host_->group.own().stages.value, stages_ = before + segments_ * stages);
  }
  if (counts && !program_->drains && !program_->fitsSlots()) {
    // A rank finds its peers' data by its own offsets in the slots, which must equal theirs. So a
    // rank that left early still advances them for the segments that it skipped.
    for (size_t segment = busy; segment < segments_ && program_->slotBytes > 0; ++segment) {
      advanceSlot((firstSlot_ + segment) % kSlots);
    }
    firstSlot_ = (firstSlot_ + segments_) % kSlots;
  }
}

// Ranks pass on what peers wrote to their outputs, so a lost write must show before the others go
// on.
void Executor::meetInLockstep() {
  if (writesOutputs(program_->key.access)) {
    host_->peers.checkOutput(*call_);
  }
  host_->handshake.agree(call_->signature);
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
  if (stage.readsPeers) {
    host_->group.checkReads();
  }
  if (lane.posted) {
    memory_.endRound();
  }
  if (program_->usesHost && !program_->lockstep) {
    lane.stage = ++stages_;
    // A stage need not be published if the peers learn of its end from a handshake or from replies.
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

// Reading a peer's counter takes its cache line from that peer, so the counters are read only if
// what was last seen of them is not enough.
void Executor::awaitAllPeers(uint64_t stage) {
  if (!isBefore(peersStages_, stage)) {
    return;
  }
  peersStages_ = stages_;
  host_->group.forEachPeer([&](int peer) {
    awaitStage(peer, stage);
    const uint64_t finished = HostGroup::observe(host_->group.part(peer).stages.value);
    peersStages_ = isBefore(finished, peersStages_) ? finished : peersStages_;
  });
}

// Writing to cache lines that a peer has read is slow until its L2 has dropped them, so large calls
// move through the whole slot. Replies and string stores avoid that cost, and so reuse its start.
size_t Executor::offsetInSlot(size_t slot) const {
  if (program_->replies || program_->fitsSlots() ||
      call_->count * reducer_->elementSize <= 32 * kKiB ||
      host_->group.arena().hasFastStringStores()) {
    return 0;
  }
  return slotUsed_[slot] + program_->slotBytes * room_ <= kSlotBytes ? slotUsed_[slot] : 0;
}

void Executor::advanceSlot(size_t slot) {
  slotUsed_[slot] = roundUp(offsetInSlot(slot) + program_->slotBytes * room_, kApart);
}

// Picks the lane's slot, and waits until the peers have read what was last staged there.
void Executor::chooseSlot(Lane& lane, size_t segment) {
  const auto index = static_cast<size_t>(&lane - lanes_.data());
  lane.slot =
      program_->fitsSlots() ? index : (firstSlot_ + (program_->drains ? index : segment)) % kSlots;
  lane.stagingOffset =
      lane.slot * slotBytes_ + offsetInSlot(lane.slot) + (program_->fitsSlots() ? 0 : kSlotSkew);
  if (const std::optional<uint64_t> free = slotFreeAt_[lane.slot]; free && program_->usesOwnSlot) {
    awaitAllPeers(*free);
  }
}

void Executor::beginSegment(Lane& lane, size_t segment) {
  lane.offset = segment * segmentElements_;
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
  if (!bounces_ || !movesData_) {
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
  scratch += roundUp(bounceBlocks(pattern, call.size) * blockBytes_, kCacheLineBytes);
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
      advanceSlot(lane.slot);
    }
  }
  for (int block = 0; bounces_ && movesData_ && block < call_->outputBlocks(); ++block) {
    if (const Slice part = partOf(lane, call_->outputBlock(block)); part.count > 0) {
      memory_.write(*call_, part, lane.starts[1] + static_cast<size_t>(block) * blockBytes_);
    }
  }
}

// The first steps only stage, or write to the peers' outputs. If peers write their results into the
// slot, reading those gave this core ownership of the cache lines, so ordinary stores are fastest.
void Executor::runFirstSteps(const Lane& lane) {
  const Stage& stage = program_->stages.front();
  if (stage.steps.empty() || program_->replies || !call_->plainInput()) {
    runSteps(lane, stage, Stores::ordinary);
  } else {
    stores_.stage(
        [&](Stores stores) { return runSteps(lane, stage, stores) * reducer_->elementSize; });
  }
}

}  // namespace allfold::detail
