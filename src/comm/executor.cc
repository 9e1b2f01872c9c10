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

void Executor::run(const Call& call, const Reducer& reducer, const Plan& plan, Mode mode) {
  const size_t segment = std::min(plan.segment, call.count);
  const size_t wholeSegments = call.count / segment;
  const size_t restCount = call.count % segment;
  const size_t segments = wholeSegments + (restCount > 0 ? 1 : 0);
  Problem problem{call.collective, plan.algorithm, plan.base,  mode,
                  call.root,       segment,        call.count, reducer.elementSize};
  buildSchedule(whole_, problem, topology_, network_.rank());
  streamed_ = call.bytes() >= 8 * kMiB;
  rest_.clear();
  if (restCount > 0) {
    problem.count = restCount;
    buildSchedule(rest_, problem, topology_, network_.rank());
  }

  const auto scratchBytes = [&](Form form) {
    return roundUp(std::max(whole_.scratch(form), rest_.scratch(form)) * reducer.sizeOf(form),
                   kCacheLineBytes);
  };
  const size_t laneCount = std::min(plan.lanes, segments);
  const size_t laneBytes = scratchBytes(Form::element) + scratchBytes(Form::partial);
  std::byte* scratch = scratch_.reserve(laneCount * laneBytes);

  // Lanes start apart, so that they are in different phases of the schedule.
  const size_t stagger = whole_.roundCount() / laneCount;
  std::array<Lane, Transport::kMaxBatches> lanes{};
  size_t started = 0;
  for (size_t sweep = 0, finished = 0; finished < segments; ++sweep) {
    for (size_t index = 0; index < laneCount; ++index) {
      Lane& lane = lanes[index];
      if (lane.schedule != nullptr) {
        complete(lane, reducer);
        finished += lane.schedule == nullptr ? 1 : 0;
      }
      if (lane.schedule == nullptr && started < segments && sweep >= index * stagger) {
        const size_t skip = started * segment * reducer.elementSize;
        std::byte* own = scratch + index * laneBytes;
        // Schedules never write the input, as the verifier proves.
        lane = {started < wholeSegments ? &whole_ : &rest_,
                0,
                nullptr,
                {const_cast<std::byte*>(call.in) + skip,
                 call.out == nullptr ? nullptr : call.out + skip, own,
                 own + scratchBytes(Form::element)}};
        ++started;
      }
      if (lane.schedule != nullptr) {
        post(lane, reducer);
      }
    }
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
  if (!sends_.empty() || !receives_.empty()) {
    lane.busy = local ? host_ : &network_;
    lane.busy->post(sends_, receives_);
  }
}

void Executor::complete(Lane& lane, const Reducer& reducer) {
  if (lane.busy != nullptr) {
    lane.busy->wait(policy_);
  }
  for (const FoldStep& fold : lane.schedule->round(lane.round).folds) {
    const auto regions = lane.schedule->sources(fold);
    sources_.clear();
    for (const Region& region : regions) {
      sources_.push_back(locate(lane.spaces, region, reducer));
    }
    reducer.fold(locate(lane.spaces, fold.out, reducer), formOf(fold.out.space), sources_,
                 formOf(regions.front().space), fold.out.count);
  }
  if (++lane.round == lane.schedule->roundCount()) {
    lane.schedule = nullptr;
  }
}

}  // namespace allfold::detail
