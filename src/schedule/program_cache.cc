#include "schedule/program_cache.h"

#include <algorithm>

namespace allfold::detail {
namespace {

// The cache holds programs of so many places in all, which is a few megabytes. Only a large job
// that takes many roots in turn fills it.
constexpr size_t kMostPlaces = 50'000;

size_t placesIn(const Program& program) {
  size_t places = 8;
  for (const Stage& stage : program.stages) {
    places += stage.sends.size() + stage.receives.size();
    for (const Step& step : stage.steps) {
      places += step.sources.size() + step.outs.size();
    }
  }
  return places;
}

// A lane holds one segment in flight. With a lane for each stage, neither the cores nor the network
// wait for the other. All hosts must have the same number of lanes.
size_t lanesOf(const Program& program, const Topology& topology) {
  const ProgramKey& key = program.key;
  const size_t stages = program.stages.size();
  if (key.problem.algorithm == Algorithm::ring) {
    return 1;
  }
  if (key.problem.algorithm == Algorithm::segmentedRing ||
      (!program.fitsSlots() && stages > kSlots)) {
    return 2;
  }
  const size_t pace = divideUp(stages, kMostLanes);
  const size_t lanes = divideUp(stages, pace);
  if (!program.usesNetwork) {
    return lanes;
  }
  // Even the shortest segments may be too long for so many, with thousands of ranks.
  const size_t units =
      key.problem.pattern().hasBlocks() ? static_cast<size_t>(topology.size()) : program.units;
  return std::clamp<size_t>(kScratchLimit / 3 / (units * key.granule() * key.partialSize), 1,
                            lanes);
}

// On a single host with levels, each of three lanes has room for a piece of over 16 KiB for every
// member, on up to 240.
size_t slotBytesOf(const Program& program, size_t members) {
  const size_t all = program.usesNetwork
                         ? kStagingBytes
                         : std::clamp(roundUp(members * 64 * kKiB, kMiB), 3 * kMiB, kStagingBytes);
  return program.fitsSlots() ? all / program.lanes / kKiB * kKiB : kSlotBytes;
}

// Only staging gains from short units. Between hosts, the planner chooses their length.
size_t bestUnitBytes(const Program& program, int ranks) {
  const bool stagesNothing = program.key.access != Access::staged && program.slotBytes == 0;
  if (stagesNothing || program.key.problem.algorithm == Algorithm::ring || program.usesNetwork) {
    return 256 * kMiB;
  }
  // A segment has a unit for each rank, and those in flight should stay in L2. Shorter units would
  // cost more in waits than that saves. Tuned on Zen 5, which has 1 MiB of L2.
  return std::max(256 * kKiB / static_cast<size_t>(ranks), 32 * kKiB);
}

}  // namespace

std::shared_ptr<const Program> ProgramCache::get(const ProgramKey& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = std::ranges::find(entries_, key, &Program::key); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return *found;
  }
  entries_.push_front(std::make_shared<const Program>(make(key)));
  for (places_ += placesIn(*entries_.front()); places_ > kMostPlaces && entries_.size() > 2;
       entries_.pop_back()) {
    places_ -= placesIn(*entries_.back());
  }
  return entries_.front();
}

Program ProgramCache::make(const ProgramKey& key) const {
  Program program = lower(key, topology_, rank_);
  // A slot must hold at least one element for each rank. With very large elements it may not.
  const size_t leastSlot = program.slotBytes * (key.granule() + key.slack());
  program.lockstep = program.usesHost && (!topology_.hostTree().isFlat() || leastSlot > kSlotBytes);
  program.lanes = std::min(lanesOf(program, topology_), mostLanes_);
  const size_t slot = slotBytesOf(program, topology_.members(topology_.hostOf(rank_)).size());
  // If even that is too small, the ranks of the host use the network among themselves. That takes
  // thousands of ranks on many hosts.
  if (leastSlot > slot) {
    Program apart =
        make({key.problem, Access::network, key.elementSize, key.partialSize, key.lossless});
    apart.key = key;
    return apart;
  }

  const bool mayBounce = key.access == Access::staged || key.access == Access::network;
  const size_t bounced =
      mayBounce ? bounceBlocks(key.problem.pattern(), topology_.size()) * program.units : 0;
  const auto capacityFor = [&](size_t laneBytes) {
    return std::max(std::min(program.slotBytes > 0 ? slot / program.slotBytes : SIZE_MAX,
                             laneBytes > 0 ? kScratchLimit / program.lanes / laneBytes : SIZE_MAX),
                    key.granule() + key.slack()) -
           key.slack();
  };
  program.unitCapacity = capacityFor(program.scratchBytes);
  program.unitLimit =
      std::clamp(bestUnitBytes(program, topology_.size()) / key.elementSize, key.granule(),
                 capacityFor(program.scratchBytes + bounced * key.elementSize));
  return program;
}

}  // namespace allfold::detail
