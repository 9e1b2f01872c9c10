#include "schedule/planner.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/transport.h"
#include "call/agreement.h"

namespace allfold::detail {
namespace {

// The model, in picoseconds. Only the ratios matter: they are those of TCP at 10 to 25 Gbit/s.
struct LinkCost {
  uint64_t round;
  uint64_t message;
  uint64_t byte;
};
constexpr LinkCost kNetwork{3'000'000, 10'000'000, 300};
constexpr LinkCost kHost{1'000'000, 200'000, 150};
constexpr uint64_t kWireByte = 600;  // A host's ranks share one link to the others.
constexpr uint64_t kFoldByte = 50;

// Beyond this size only bandwidth counts, so the choice no longer changes.
constexpr int kLargestSizeClass = 28;

// Large enough to hide MPI's handshake, and small enough to stay in cache until it is folded.
constexpr size_t kMessageTarget = kMiB;

/// One round, for the ranks of the first host.
struct Load {
  uint64_t latency = 0;  // These three are the slowest rank's.
  uint64_t copying = 0;
  uint64_t folding = 0;
  std::array<uint64_t, 2> wireBytes{};
};

void addRound(Load& load, const Schedule& schedule, const Round& round, const Topology& topology,
              const Reducer& reducer) {
  const auto bytes = [&](const Region& region) {
    return region.count * reducer.sizeOf(formOf(region.space));
  };
  const LinkCost& link = round.link == Link::host ? kHost : kNetwork;
  for (size_t way = 0; way < 2; ++way) {
    const auto transfers = way == 0 ? round.sends : round.receives;
    uint64_t moved = 0;
    for (const auto& [peer, region] : transfers) {
      moved += bytes(region);
      load.wireBytes[way] += topology.hostOf(peer) == 0 ? 0 : bytes(region);
    }
    load.latency = std::max(load.latency, link.round + link.message * transfers.size());
    load.copying = std::max(load.copying, link.byte * moved);
  }
  uint64_t folded = 0;
  for (const FoldStep& fold : round.folds) {
    folded += fold.sourceCount * bytes(schedule.sources(fold).front());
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
  const Plan plan = makePlan(key, reducer);
  plans_.emplace_back(key, plan);
  if (logs_) {
    logLine(concat(name(collective), " of about ", size_t{1} << key.sizeClass,
                   " bytes: ", plan.rides ? "in the first exchange if it fits, or else " : "",
                   algorithmText(plan.algorithm, plan.base), " in segments of ",
                   plan.segment * reducer.elementSize, " bytes"));
  }
  return plan;
}

std::vector<Plan> Planner::candidatesFor(const Key& key) const {
  if (key.collective != Collective::allreduce ||
      (key.mode == Mode::exact && reorders(settings_.algorithm, settings_.bcubeBase))) {
    return {{Algorithm::direct}};
  }
  if (settings_.algorithm != Algorithm::automatic) {
    return {{settings_.algorithm, settings_.bcubeBase}};
  }
  std::vector<Plan> candidates{{Algorithm::direct},          {Algorithm::recursiveDoubling},
                               {Algorithm::halvingDoubling}, {Algorithm::bcube, 4},
                               {Algorithm::bcube, 8},        {Algorithm::hierarchical},
                               {Algorithm::segmentedRing}};
  std::erase_if(candidates, [&](const Plan& plan) {
    return (plan.algorithm == Algorithm::hierarchical && topology_.largestHost() == 1) ||
           (plan.algorithm == Algorithm::segmentedRing && key.mode == Mode::exact);
  });
  return candidates;
}

Plan Planner::makePlan(const Key& key, const Reducer& reducer) {
  const size_t count = std::max<size_t>((size_t{1} << key.sizeClass) / key.elementSize, 1);
  Problem problem{.collective = key.collective,
                  .mode = key.mode,
                  .count = count,
                  .blockStride = count,
                  .elementSize = key.elementSize};
  const std::vector<Plan> candidates = candidatesFor(key);
  Plan best;
  uint64_t bestCost = std::numeric_limits<uint64_t>::max();
  for (const Plan& candidate : candidates) {
    problem.algorithm = candidate.algorithm;
    problem.base = candidate.base;
    if (const uint64_t time = cost(problem, reducer); time < bestCost) {
      best = candidate;
      bestCost = time;
    }
  }
  // Riding is the one-shot form of direct.
  const bool mayRide = candidates.front().algorithm == Algorithm::direct;
  best.rides = mayRide && costOfRiding(problem) < bestCost;
  best.mode = key.mode;
  problem.algorithm = best.algorithm;
  problem.base = best.base;
  chooseSegments(best, problem, reducer);
  return best;
}

// Times the schedules of the first host's ranks, which have as much to do as any.
uint64_t Planner::cost(const Problem& problem, const Reducer& reducer) {
  std::vector<Load> loads;
  for (const int rank : topology_.members(0)) {
    buildSchedule(trial_, problem, topology_, rank);
    loads.resize(trial_.roundCount());
    for (size_t index = 0; index < loads.size(); ++index) {
      addRound(loads[index], trial_, trial_.round(index), topology_, reducer);
    }
  }
  uint64_t total = 0;
  for (const Load& load : loads) {
    total += load.latency + std::max(load.copying, kWireByte * std::ranges::max(load.wireBytes)) +
             load.folding;
  }
  return total;
}

// The first exchange happens anyway, so only its extra bytes count.
uint64_t Planner::costOfRiding(const Problem& problem) const {
  const auto size = static_cast<uint64_t>(topology_.size());
  const uint64_t locals = topology_.members(0).size();
  const uint64_t block = problem.count * problem.elementSize;
  const uint64_t input = block * (problem.collective == Collective::reduceScatter ? size : 1);
  if (input > 2 * kOpeningCapacity / size) {
    return std::numeric_limits<uint64_t>::max();
  }
  return input * std::max((size - 1) * kNetwork.byte, locals * (size - locals) * kWireByte) +
         block * size * kFoldByte;
}

void Planner::chooseSegments(Plan& plan, Problem problem, const Reducer& reducer) {
  const bool wholeBuffers = plan.algorithm == Algorithm::recursiveDoubling ||
                            problem.collective == Collective::reduceScatter ||
                            problem.collective == Collective::allgather;
  size_t bytes = kMessageTarget * (wholeBuffers ? 1 : static_cast<size_t>(topology_.size()));
  plan.lanes = 2;
  if (plan.algorithm == Algorithm::ring) {
    plan.lanes = 1;
    bytes = kScratchLimit * 2 / 3;
  } else if (plan.algorithm == Algorithm::hierarchical) {
    plan.lanes = Transport::kMaxBatches;  // One in each phase, so that the network never idles.
  }
  bytes = std::min(bytes, kScratchLimit);

  // On each host the lowest rank has the longest slices, up to a cache line. In a flat algorithm
  // the hosts make no difference.
  const int hosts = plan.algorithm == Algorithm::hierarchical ? topology_.hostCount() : 1;
  problem.count = std::max<size_t>(bytes / problem.elementSize, 1);
  for (int host = 0; host < hosts && problem.count > 1;) {
    buildSchedule(trial_, problem, topology_, topology_.members(host).front());
    const size_t packed = problem.count * blocksIn(problem.collective, topology_.size());
    const size_t scratch = (packed + trial_.scratch(Form::element)) * reducer.elementSize +
                           trial_.scratch(Form::partial) * reducer.partialSize;
    if (scratch * plan.lanes > kScratchLimit) {
      problem.count /= 2;
    } else {
      ++host;
    }
  }
  plan.segment = problem.count;
}

}  // namespace allfold::detail
