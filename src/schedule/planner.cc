#include "schedule/planner.h"

#include <algorithm>

#include "base/bytes.h"

namespace allfold::detail {
namespace {

// Beyond these, which are about 3 Gbit/s and 0.25 ms, the ranks mostly wait for the link.
constexpr uint32_t kSlowByteTime = 2600;
constexpr uint32_t kLongDelay = 250'000;

constexpr size_t kShortMessageBytes = 32 * kKiB;

}  // namespace

bool Planner::needsLink(Collective collective, size_t blockBytes) {
  return blockBytes > (patternOf(collective).foldsForAll() ? 128 : kKiB);
}

void Planner::setLink(Link link) {
  link_ = link;
  menus_.clear();
}

Plan Planner::plan(Collective collective, size_t count, const Reducer& reducer, Mode mode) {
  Menu& menu = menuFor({{.collective = collective, .mode = mode},
                        Access::staged,
                        reducer.elementSize,
                        reducer.partialSize});
  const Candidate& best = *std::ranges::min_element(
      menu.candidates, {}, [&](const Candidate& candidate) { return candidate.cost.at(count); });
  Plan plan = best.plan;
  plan.inlines = plan.inlines && menu.inlining.at(count) < best.cost.at(count);
  const uint64_t size = uint64_t{1} << log2ceil(count);
  plan.isNew = (std::exchange(menu.sizesSeen, menu.sizesSeen | size) & size) == 0;
  return plan;
}

// The link idles while the first segment crosses its host and the last one crosses back, so where
// the ranks have time to spare, short segments are best. But they must outlast the latency.
size_t Planner::unitLimit(const Program& program) const {
  if (!program.usesNetwork) {
    return program.unitLimit;
  }
  const ProgramKey& key = program.key;
  const Pattern& pattern = key.problem.pattern();
  const size_t size = key.problem.compressed ? 1 : key.elementSize;  // On the wire, at the least.
  const size_t blocks = pattern.scatters() || pattern.gathers() ? topology_.size() : 1;
  const uint64_t bytesInFlight = uint64_t{1000} * link_.delay() / link_.byteTime;
  const size_t least = 8 * bytesInFlight / (blocks * program.units * size);
  const size_t best = link_.byteTime > kSlowByteTime && key.problem.algorithm != Algorithm::ring
                          ? std::min(kShortMessageBytes / size, program.unitLimit)
                          : program.unitLimit;
  return std::min(std::max(best, least), program.unitCapacity);
}

bool Planner::linkIsBottleneck() const {
  return link_.byteTime > kSlowByteTime || link_.delay() > kLongDelay;
}

std::vector<Planner::Candidate> Planner::candidatesFor(const Problem& problem) const {
  const Algorithm forced = settings_.algorithm;
  if (!problem.pattern().foldsForAll() ||
      (problem.mode == Mode::exact && reorders(forced, settings_.bcubeBase))) {
    return {{{Algorithm::hierarchical, 2, true}}};
  }
  if (forced != Algorithm::automatic) {
    return {{{forced, settings_.bcubeBase, forced == Algorithm::direct}}};
  }
  // The first wins a tie. Without shared hosts it is the same as the second.
  std::vector<Candidate> candidates{{{Algorithm::hierarchical, 2, true}},
                                    {{Algorithm::direct, 2, true}},
                                    {{Algorithm::recursiveDoubling, 2, true}},
                                    {{Algorithm::halvingDoubling, 2, true}},
                                    {{Algorithm::bcube, 4, true}},
                                    {{Algorithm::bcube, 8, true}},
                                    {{Algorithm::segmentedRing, 2, true}}};
  std::erase_if(candidates, [&](const Candidate& candidate) {
    const Algorithm algorithm = candidate.plan.algorithm;
    return (algorithm == Algorithm::hierarchical && topology_.largestHost() == 1) ||
           (algorithm == Algorithm::segmentedRing && problem.mode == Mode::exact);
  });
  return candidates;
}

Planner::Menu& Planner::menuFor(const ProgramKey& key) {
  if (const auto found = std::ranges::find(menus_, key, &Menu::key); found != menus_.end()) {
    return *found;
  }
  Menu menu{key, candidatesFor(key.problem), costOfInlining(key, topology_, link_)};
  for (auto& [plan, cost] : menu.candidates) {
    ProgramKey its = key;
    its.problem.algorithm = plan.algorithm;
    its.problem.base = plan.base;
    cost = costOfProgram(its, topology_, link_);
  }
  return menus_.emplace_back(std::move(menu));
}

}  // namespace allfold::detail
