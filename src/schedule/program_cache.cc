#include "schedule/program_cache.h"

#include <algorithm>

namespace allfold::detail {
namespace {

// A few megabytes. Only a large job that takes many roots in turn gets there.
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

// Between two ranks, more or longer segments in flight only push the sockets' buffers out of the
// cache. With more, they keep a link full while one peer is late. All ranks must find the same.
bool onlyFillsSockets(const ProgramKey& key, const Topology& topology) {
  return key.buffered && topology.size() == 2 && topology.hostCount() == 2;
}

size_t bestUnitBytes(const Program& program, const Topology& topology) {
  if (program.key.access == Access::mapped || program.key.access == Access::singleCopy ||
      program.key.problem.algorithm == Algorithm::ring) {
    return 256 * kMiB;
  }
  if (!program.usesNetwork) {
    // The segments in flight stay in L2. Without replies, short ones overlap the ranks' work best.
    return program.replies && program.units == 2 ? 64 * kKiB : 32 * kKiB;
  }
  // A message is large enough to hide MPI's handshake, and small enough to stay in cache until it
  // is folded. The link idles while the first segment crosses the host, so that one is shorter.
  return program.usesHost                          ? 252 * kKiB
         : onlyFillsSockets(program.key, topology) ? 256 * kKiB
                                                   : kMiB;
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
  const size_t leastSlot = program.slotBytes * key.granule();
  program.lockstep = program.usesHost && (!topology_.hostTree().isFlat() || leastSlot > kSlotBytes);

  // With a segment in each stage, neither the cores nor the network wait for the other. All hosts
  // must have the same number of lanes.
  const size_t stages = program.stages.size();
  const size_t most = program.lockstep && !program.usesNetwork ? kMostLanes : kSlots;
  program.lanes = std::min(key.problem.algorithm == Algorithm::ring ? 1
                           : stages <= most                         ? stages
                                                                    : 2,
                           onlyFillsSockets(key, topology_) ? 2 : mostLanes_);
  const size_t members = topology_.members(topology_.hostOf(rank_)).size();
  const size_t slot =
      program.lockstep ? stagingBytesFor(members) / program.lanes / kKiB * kKiB : kSlotBytes;
  // The ranks of the host then use the network. That takes thousands of ranks on many hosts.
  if (leastSlot > slot) {
    Program apart = make({key.problem, Access::network, key.elementSize, key.partialSize});
    apart.key = key;
    return apart;
  }

  const bool mayPack = key.access == Access::staged || key.access == Access::network;
  const size_t packed =
      mayPack ? packedBlocks(key.problem.pattern(), topology_.size()) * program.units : 0;
  const size_t laneBytes = program.scratchBytes + packed * key.elementSize;
  program.unitCapacity =
      std::max(std::min(program.slotBytes > 0 ? slot / program.slotBytes : SIZE_MAX,
                        laneBytes > 0 ? kScratchLimit / program.lanes / laneBytes : SIZE_MAX),
               key.granule());
  program.unitLimit = std::clamp(bestUnitBytes(program, topology_) / key.elementSize, key.granule(),
                                 program.unitCapacity);
  return program;
}

}  // namespace allfold::detail
