#include "comm/executor.h"

#include <algorithm>

namespace allfold::detail {
namespace {

std::byte* locate(const std::array<std::byte*, kSpaceCount>& spaces, const Region& region,
                  const Reducer& reducer) {
  return spaces[static_cast<size_t>(region.space)] +
         region.offset * reducer.sizeOf(formOf(region.space));
}

}  // namespace

void Executor::run(const Call& call, const Reducer& reducer, const Plan& plan) {
  const size_t segment = std::min(plan.segment, call.count);
  const size_t segments = (call.count + segment - 1) / segment;
  const size_t laneCount = std::min(plan.lanes, segments);
  std::array<Lane, Transport::kMaxBatches> lanes{};
  prepare(call, reducer, plan, std::span(lanes).first(laneCount));

  // Lanes start apart, so that they are in different phases of the schedule.
  const size_t stagger = whole_.roundCount() / laneCount;
  size_t started = 0;
  for (size_t sweep = 0, finished = 0; finished < segments; ++sweep) {
    for (size_t index = 0; index < laneCount; ++index) {
      Lane& lane = lanes[index];
      if (lane.schedule != nullptr && complete(lane, reducer)) {
        endSegment(lane, call);
        ++finished;
      }
      if (lane.schedule == nullptr && started < segments && sweep >= index * stagger) {
        const size_t offset = started++ * segment;
        beginSegment(lane, call, {offset, std::min(segment, call.count - offset)});
      }
      if (lane.schedule != nullptr) {
        post(lane, reducer);
      }
    }
  }
}

void Executor::prepare(const Call& call, const Reducer& reducer, const Plan& plan,
                       std::span<Lane> lanes) {
  segment_ = std::min(plan.segment, call.count);
  packs_ = !memory_.reaches(call);
  streamed_ = call.bytes() >= 8 * kMiB;
  Problem problem{call.collective,
                  plan.algorithm,
                  plan.base,
                  plan.mode,
                  call.root,
                  segment_,
                  packs_ ? segment_ : call.count,
                  reducer.elementSize};
  buildSchedule(whole_, problem, topology_, network_.rank());
  rest_.clear();
  problem.count = call.count % segment_;
  if (problem.count > 0) {
    buildSchedule(rest_, problem, topology_, network_.rank());
  }

  const auto bytesOf = [&](size_t count, Form form) {
    return roundUp(count * reducer.sizeOf(form), kCacheLineBytes);
  };
  const auto scratchOf = [&](Form form) {
    return bytesOf(std::max(whole_.scratch(form), rest_.scratch(form)), form);
  };
  const size_t scratchBytes = scratchOf(Form::element) + scratchOf(Form::partial);
  const size_t blocks = blocksIn(call.collective, topology_.size());
  const size_t laneBytes = scratchBytes + bytesOf(packs_ ? blocks * segment_ : 0, Form::element);
  std::byte* memory = memory_.reserve(lanes.size() * laneBytes);
  for (Lane& lane : lanes) {
    lane.spaces = {nullptr, nullptr, memory, memory + scratchOf(Form::element)};
    lane.packed = memory + scratchBytes;
    memory += laneBytes;
  }
}

// Schedules never write the input, as the verifier proves. A packed segment is reduced in place.
void Executor::beginSegment(Lane& lane, const Call& call, Slice slice) const {
  lane.schedule = slice.count == segment_ ? &whole_ : &rest_;
  lane.round = 0;
  lane.slice = slice;
  const size_t elementSize = call.reducer.elementSize;
  if (!packs_) {
    lane.spaces[0] = const_cast<std::byte*>(call.in) + slice.offset * elementSize;
    lane.spaces[1] = call.out == nullptr ? nullptr : call.out + slice.offset * elementSize;
    return;
  }
  std::byte* own = lane.packed + static_cast<size_t>(network_.rank()) * segment_ * elementSize;
  const bool scatters = call.collective == Collective::reduceScatter;
  lane.spaces[0] = call.collective == Collective::allgather ? own : lane.packed;
  lane.spaces[1] = scatters ? own : lane.packed;
  for (int block = 0;
       block < (scatters ? topology_.size() : 1) && call.contributes(network_.rank()); ++block) {
    const auto index = static_cast<size_t>(block);
    memory_.read(call, lane.spaces[0] + index * segment_ * elementSize,
                 {index * call.count + slice.offset, slice.count});
  }
}

void Executor::endSegment(Lane& lane, const Call& call) const {
  lane.schedule = nullptr;
  const int blocks = call.collective == Collective::allgather ? topology_.size() : 1;
  for (int block = 0; block < blocks && packs_ && call.hasOutput(network_.rank()); ++block) {
    const auto index = static_cast<size_t>(block);
    memory_.write(call, {index * call.count + lane.slice.offset, lane.slice.count},
                  lane.spaces[1] + index * segment_ * call.reducer.elementSize);
  }
}

void Executor::post(Lane& lane, const Reducer& reducer) {
  const Round round = lane.schedule->round(lane.round);
  const bool local = round.link == Link::host || topology_.hostCount() == 1;
  const auto convert = [&](std::span<const Transfer> transfers, std::vector<Message>& messages) {
    messages.clear();
    for (const auto& [peer, region] : transfers) {
      messages.push_back({local ? topology_.indexOnHost(peer) : peer,
                          locate(lane.spaces, region, reducer),
                          region.count * reducer.sizeOf(formOf(region.space)), false, streamed_});
    }
  };
  convert(round.sends, sends_);
  convert(round.receives, receives_);
  lane.busy = nullptr;
  if (!sends_.empty() || !receives_.empty() || (!local && network_.isCollective())) {
    lane.busy = local ? host_ : &network_;
    lane.busy->post(sends_, receives_);
  }
}

bool Executor::complete(Lane& lane, const Reducer& reducer) {
  if (lane.busy != nullptr) {
    lane.busy->wait(policy_);
  }
  for (const FoldStep& fold : lane.schedule->round(lane.round).folds) {
    const auto regions = lane.schedule->sources(fold);
    sources_.clear();
    for (const Region& region : regions) {
      sources_.push_back(locate(lane.spaces, region, reducer));
    }
    memory_.fold(reducer, locate(lane.spaces, fold.out, reducer), formOf(fold.out.space), sources_,
                 formOf(regions.front().space), fold.out.count);
  }
  memory_.endRound();
  return ++lane.round == lane.schedule->roundCount();
}

}  // namespace allfold::detail
