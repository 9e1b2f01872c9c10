#include "schedule/planner.h"

#include <algorithm>

#include "schedule/program_cache.h"

namespace allfold::detail {
namespace {

// The model, in picoseconds. Only the ratios matter: they are those of TCP at 10 to 25 Gbit/s.
struct LinkCost {
  uint64_t round;
  uint64_t message;
  uint64_t byte;
};
constexpr LinkCost kNetwork{3'000'000, 10'000'000, 300};
constexpr LinkCost kHost{1'000'000, 0, 150};
constexpr uint64_t kWireByte = 600;  // A host's ranks share one link to the others.
constexpr uint64_t kFoldByte = 30;   // The operands are still in cache.

// Beyond this size only bandwidth counts, so the choice no longer changes.
constexpr int kLargestSizeClass = 28;

/// One round, for the ranks of the first host.
struct Load {
  uint64_t latency = 0;  // These four are the slowest rank's.
  uint64_t copying = 0;
  uint64_t folding = 0;
  uint64_t stagedBytes = 0;
  std::array<uint64_t, 2> wireBytes{};
};

template <typename BytesOf>
void addRound(Load& load, const Round& round, const Topology& topology, BytesOf bytesOf) {
  for (size_t way = 0; way < 2; ++way) {
    uint64_t start = kHost.round;
    uint64_t messages = 0;
    uint64_t copying = 0;
    uint64_t staged = 0;
    for (const auto& [peer, region] : way == 0 ? round.sends : round.receives) {
      const bool isLocal = topology.hostOf(peer) == 0;
      const LinkCost& link = isLocal ? kHost : kNetwork;
      start = std::max(start, link.round);
      messages += link.message;
      copying += link.byte * bytesOf(region);
      (isLocal ? staged : load.wireBytes[way]) += bytesOf(region);
    }
    load.latency = std::max(load.latency, start + messages);
    load.copying = std::max(load.copying, copying);
    load.stagedBytes = std::max(load.stagedBytes, staged);
  }
  uint64_t folded = 0;
  for (const Operation& operation : round.operations) {
    folded += operation.sources.size() * bytesOf(operation.sources.front());
  }
  load.folding = std::max(load.folding, kFoldByte * folded);
}

}  // namespace

Plan Planner::plan(Collective collective, size_t count, const Reducer& reducer, Mode mode) {
  const Key key{collective, std::min(log2ceil(count * reducer.elementSize), kLargestSizeClass),
                reducer.elementSize, reducer.partialSize, mode};
  for (const auto& [known, plan] : plans_) {
    if (known == key) {
      return plan;
    }
  }
  Plan plan = plans_.emplace_back(key, makePlan(key)).second;
  plan.isNew = true;
  return plan;
}

std::vector<Plan> Planner::candidatesFor(const Key& key) const {
  const Algorithm forced = settings_.algorithm;
  if (!patternOf(key.collective).foldsForAll() ||
      (key.mode == Mode::exact && reorders(forced, settings_.bcubeBase))) {
    return {{Algorithm::hierarchical, 2, true}};
  }
  if (forced != Algorithm::automatic) {
    return {{forced, settings_.bcubeBase, forced == Algorithm::direct}};
  }
  // The first wins a tie. Without shared hosts it is the same as the second.
  std::vector<Plan> candidates{{Algorithm::hierarchical, 2, true},
                               {Algorithm::direct, 2, true},
                               {Algorithm::recursiveDoubling, 2, true},
                               {Algorithm::halvingDoubling, 2, true},
                               {Algorithm::bcube, 4, true},
                               {Algorithm::bcube, 8, true},
                               {Algorithm::segmentedRing, 2, true}};
  std::erase_if(candidates, [&](const Plan& plan) {
    return (plan.algorithm == Algorithm::hierarchical && topology_.largestHost() == 1) ||
           (plan.algorithm == Algorithm::segmentedRing && key.mode == Mode::exact);
  });
  return candidates;
}

Plan Planner::makePlan(const Key& key) const {
  const size_t count = std::max<size_t>((size_t{1} << key.sizeClass) / key.elementSize, 1);
  Plan best;
  uint64_t bestCost = UINT64_MAX;
  for (const Plan& candidate : candidatesFor(key)) {
    const Problem problem{key.collective, candidate.algorithm, candidate.base, key.mode};
    if (const uint64_t time =
            cost({problem, Access::staged, key.elementSize, key.partialSize}, count);
        time < bestCost) {
      best = candidate;
      bestCost = time;
    }
  }
  best.inlines =
      best.inlines && costOfInlining(patternOf(key.collective), count * key.elementSize) < bestCost;
  return best;
}

// Times the schedules of the first host's ranks, which have as much to do as any.
uint64_t Planner::cost(const ProgramKey& key, size_t count) const {
  std::vector<Load> loads;
  for (const int rank : topology_.members(0)) {
    const Schedule schedule = buildSchedule(key.problem, topology_, rank);
    loads.resize(schedule.rounds.size());
    for (size_t index = 0; index < loads.size(); ++index) {
      addRound(loads[index], schedule.rounds[index], topology_, [&](const Region& region) {
        return count * key.sizeOf(region.form) * region.piece.units / schedule.units;
      });
    }
  }
  uint64_t latency = 0;
  uint64_t work = 0;
  uint64_t staged = 0;
  for (const Load& load : loads) {
    latency += load.latency;
    work += std::max(load.copying, kWireByte * std::ranges::max(load.wireBytes)) + load.folding;
    staged += load.stagedBytes;
  }
  // A slot holds one segment's operands, and their results in the same place.
  return latency * (1 + staged / (2 * kSlotBytes)) + work;
}

// The handshake happens anyway, so only its extra bytes count.
uint64_t Planner::costOfInlining(const Pattern& pattern, uint64_t blockBytes) const {
  const auto size = static_cast<uint64_t>(topology_.size());
  const uint64_t locals = topology_.members(0).size();
  const uint64_t input = std::min<uint64_t>(blockBytes * (pattern.scatters() ? size : 1), 4 * kMiB);
  return input * std::max((size - 1) * kNetwork.byte, locals * (size - locals) * kWireByte) +
         blockBytes * size * kFoldByte;
}

}  // namespace allfold::detail
