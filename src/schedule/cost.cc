#include "schedule/cost.h"

#include <algorithm>

#include "base/bruck.h"
#include "schedule/program_cache.h"

namespace allfold::detail {
namespace {

// Only the network is measured. These are typical of a server's core.
constexpr uint64_t kHostRound = 1'000'000;
constexpr uint64_t kHostByte = 150;
constexpr uint64_t kFoldByte = 30;  // The operands are still in cache.

// Up to so much of a byte's time on the link is taken to be the ranks' own work.
constexpr uint64_t kSocketByte = 800;

// On the wire: a message's headers and acknowledgement, and the signatures in a handshake.
constexpr uint64_t kHeaderBytes = 128;
constexpr uint64_t kSignatureBytes = 64;

// Schedules are priced for this many elements, which any number of units divides finely enough.
constexpr uint64_t kSampleCount = 1 << 16;

// Beyond these the choice no longer changes, and the products would overflow.
constexpr uint64_t kMostCount = uint64_t{1} << 28;
constexpr uint64_t kMostPerElement = uint64_t{1} << 34;

/// The messages of a round share one wait.
struct Prices {
  explicit Prices(Link link)
      : message(uint64_t{1000} * link.overhead),
        round(uint64_t{1000} * link.delay()),
        wireByte(link.byteTime),
        socketByte(std::min(wireByte, kSocketByte)) {}

  uint64_t message;
  uint64_t round;
  uint64_t wireByte;
  uint64_t socketByte;
};

/// One round, for the ranks of the first host.
struct Load {
  uint64_t latency = 0;  // These three are the slowest rank's.
  uint64_t folding = 0;
  uint64_t stagedBytes = 0;
  std::array<uint64_t, 2> wireMessages{};  // Out, and in.
  std::array<uint64_t, 2> wireBytes{};
};

template <typename BytesOf>
void addRound(Load& load, const Round& round, const Topology& topology, const Prices& prices,
              BytesOf bytesOf) {
  for (size_t way = 0; way < 2; ++way) {
    uint64_t messages = 0;
    uint64_t sent = 0;
    uint64_t staged = 0;
    for (const auto& [peer, region] : way == 0 ? round.sends : round.receives) {
      const bool isLocal = topology.hostOf(peer) == 0;
      messages += isLocal ? 0 : 1;
      (isLocal ? staged : sent) += bytesOf(region);
    }
    const uint64_t start = messages > 0 ? prices.round : kHostRound;
    load.latency = std::max(load.latency, start + messages * prices.message);
    load.stagedBytes = std::max(load.stagedBytes, staged);
    load.wireMessages[way] += messages;
    load.wireBytes[way] += sent;
  }
  uint64_t folded = 0;
  for (const Operation& operation : round.operations) {
    folded += operation.sources.size() * bytesOf(operation.sources.front());
  }
  load.folding = std::max(load.folding, kFoldByte * folded);
}

// As one round among the hosts' first ranks. A larger job's takes a few, but it is part of every
// candidate alike.
Cost costOfHandshake(const Topology& topology, const Prices& prices) {
  const auto peers = static_cast<uint64_t>(std::min(topology.hostCount(), kBruckRadix) - 1);
  return {{prices.round + peers * prices.message},
          {peers * (kHeaderBytes + kSignatureBytes) * prices.wireByte}};
}

}  // namespace

uint64_t LinearCost::at(size_t count) const {
  return fixed + std::min(perElement, kMostPerElement) * std::min<uint64_t>(count, kMostCount);
}

// The two overlap, but not wholly.
uint64_t Cost::at(size_t count) const {
  const auto [shorter, longer] = std::minmax({ranks.at(count), wire.at(count)});
  return longer + shorter / 4;
}

// Times the schedules of the first host's ranks, which have as much to do as any.
Cost costOfProgram(const ProgramKey& key, const Topology& topology, Link link) {
  const Prices prices(link);
  std::vector<Load> loads;
  for (const int rank : topology.members(0)) {
    const Schedule schedule = buildSchedule(key.problem, topology, rank);
    loads.resize(schedule.rounds.size());
    for (size_t index = 0; index < loads.size(); ++index) {
      addRound(loads[index], schedule.rounds[index], topology, prices, [&](const Region& region) {
        return kSampleCount * key.sizeOf(region.form) * region.piece.units / schedule.units;
      });
    }
  }
  Cost cost = costOfHandshake(topology, prices);
  uint64_t latency = 0;
  uint64_t staged = 0;
  for (const Load& load : loads) {
    latency += load.latency;
    staged += load.stagedBytes;
    const uint64_t sent = std::ranges::max(load.wireBytes);
    cost.ranks.perElement +=
        (load.stagedBytes * kHostByte + sent * prices.socketByte + load.folding) / kSampleCount;
    cost.wire.fixed += std::ranges::max(load.wireMessages) * kHeaderBytes * prices.wireByte;
    cost.wire.perElement += sent / 256 * prices.wireByte / (kSampleCount / 256);
  }
  // Each further segment has every round again. A slot holds one segment's operands, and their
  // results in the same place.
  cost.ranks.fixed += latency;
  cost.ranks.perElement += latency / kSampleCount * staged / (2 * kSlotBytes);
  return cost;
}

Cost costOfInlining(const ProgramKey& key, const Topology& topology, Link link) {
  const Prices prices(link);
  const auto size = static_cast<uint64_t>(topology.size());
  const uint64_t locals = topology.members(0).size();
  const uint64_t input = key.elementSize * (key.problem.pattern().scatters() ? size : 1);
  Cost cost = costOfHandshake(topology, prices);
  // A first rank gets the other hosts' inputs, and sends its own host's to each of them.
  const auto others = static_cast<uint64_t>(topology.hostCount() - 1);
  const uint64_t sent = input * std::max(size - locals, std::min(locals * others, size));
  cost.ranks.perElement = sent * prices.socketByte + key.elementSize * size * kFoldByte;
  cost.wire.perElement = sent * prices.wireByte;
  return cost;
}

}  // namespace allfold::detail
