#include "schedule/handshake_pattern.h"

#include "schedule/cost.h"

namespace allfold::detail {
namespace {

constexpr int kMostRadix = 32;

// A call's data adds to every message, so of two patterns that take about as long without any, the
// one with fewer messages is the better.
constexpr double kMessageWeight = 1.4;

// For all of a host's inboxes together, unless each would then be very short.
constexpr size_t kInboxBytes = kMiB;
constexpr size_t kLeastCapacity = 32 * kKiB;
constexpr size_t kMostCapacity = 129 * kKiB;

// Far more than any message takes, and little enough that no product overflows.
constexpr size_t kMostCount = 16 * kMiB;

std::vector<HandshakePattern::Round> roundsFor(int hosts, int count) {
  std::vector<HandshakePattern::Round> rounds;
  for (int known = 1; known < hosts; known *= rounds.back().radix) {
    rounds.push_back({known, radixFor(divideUp(hosts, known), count--)});
  }
  return rounds;
}

}  // namespace

int radixFor(int count, int levels) {
  const auto reaches = [&](int radix) {
    int64_t reach = 1;
    for (int level = 0; level < levels && reach < count; ++level) {
      reach *= radix;
    }
    return reach >= count;
  };
  int radix = levels == 1 ? count : 2;
  while (!reaches(radix)) {
    ++radix;
  }
  return radix;
}

HandshakePattern::Load::Load(Collective collective, Mode mode, size_t count, size_t elementSize,
                             size_t partialSize)
    : pattern(patternOf(collective)),
      anyOrder(mode == Mode::relaxed),
      blockBytes(std::min(count, kMostCount) * elementSize),
      partialBytes(std::min(count, kMostCount) * partialSize) {}

HandshakePattern::Load::Load(const Call& call, const Reducer& reducer, Mode mode)
    : Load(call.collective, mode, call.count, reducer.elementSize, reducer.partialSize) {
  if (pattern.gathers() && !pattern.scatters() && call.variable != nullptr) {
    totalBytes = call.variable->total(true) * reducer.elementSize;
  }
}

HandshakePattern::HandshakePattern(const Topology& topology, Link link) : topology_(&topology) {
  const DefaultFloatModes modes;
  Prices prices(link);
  prices.overhead *= kMessageWeight;
  double best = 0;
  for (int count = log2ceil(topology.hostCount());
       count > 0 && radixFor(topology.hostCount(), count) <= kMostRadix; --count) {
    std::vector<Round> rounds = roundsFor(topology.hostCount(), count);
    double time = 0;
    for (const Round& round : rounds) {
      time += prices.ofHandshakeRound(round.radix - 1, kHeaderBytes);
    }
    if (rounds_.empty() || time <= best) {
      best = time;
      rounds_ = std::move(rounds);
    }
  }
  size_t messages = 0;
  for (const Round& round : rounds_) {
    reach_ *= round.radix;
    messages += static_cast<size_t>(round.radix - 1);
  }
  capacity_ = std::clamp(kInboxBytes / std::max<size_t>(messages, 1) / kKiB * kKiB, kLeastCapacity,
                         kMostCapacity);
}

std::vector<int> HandshakePattern::peersOf(int rank) const {
  std::vector<int> peers;
  const int hosts = topology_->hostCount();
  for (const auto& [known, radix] :
       topology_->indexOnHost(rank) == 0 ? rounds() : rounds().first(0)) {
    for (int distance = known; distance < known * radix; distance += known) {
      for (const int away : {distance, hosts - distance}) {
        peers.push_back(topology_->members((topology_->hostOf(rank) + away) % hosts).front());
      }
    }
  }
  return peers;
}

size_t HandshakePattern::inputBytes(const Load& load) const {
  return load.blockBytes *
         static_cast<size_t>(load.pattern.scatters() ? reach_ * topology_->largestHost() : 1);
}

// A range of leaves has up to two subtrees of each height, and about one on average.
size_t HandshakePattern::messageBytes(const Load& load, const Round& round) const {
  return bytesOf(load, round, [](size_t height) { return 2 * height + 2; });
}

size_t HandshakePattern::typicalBytes(const Load& load, const Round& round) const {
  return bytesOf(load, round, [](size_t height) { return std::max<size_t>(height, 1); });
}

size_t HandshakePattern::bytesOf(const Load& load, const Round& round,
                                 size_t (*subtreesIn)(size_t height)) const {
  const int perHost = topology_->largestHost();
  const auto ranks =
      static_cast<size_t>(std::min<int64_t>(int64_t{round.known} * perHost, topology_->size()));
  const auto blocks = static_cast<size_t>(
      load.pattern.scatters() ? reach_ / round.known / round.radix * perHost : 1);
  if (!load.pattern.folds) {
    const size_t givers = load.pattern.givers == Ranks::all ? ranks : 1;
    return kHeaderBytes + givers * kLabelBytes +
           std::min(givers * blocks * load.blockBytes, load.totalBytes);
  }
  const bool hostsAreSubtrees = topology_->isContiguous() &&
                                std::has_single_bit(static_cast<unsigned>(perHost)) &&
                                topology_->size() == perHost * topology_->hostCount();
  const size_t leaves =
      load.anyOrder || hostsAreSubtrees ? static_cast<size_t>(round.known) : ranks;
  const size_t values = load.anyOrder || topology_->isContiguous()
                            ? std::min(leaves, subtreesIn(static_cast<size_t>(log2ceil(leaves))))
                            : leaves;
  const size_t bytes =
      blocks * (ranks == 1 ? load.blockBytes : std::max(load.blockBytes, load.partialBytes));
  return kHeaderBytes + values * (kLabelBytes + roundUp(bytes, Reduction::kMaxAlignment));
}

size_t HandshakePattern::outcomeBytes(const Load& load) const {
  const auto givers = static_cast<size_t>(load.pattern.gathers() ? topology_->size() : 1);
  const auto blocks = static_cast<size_t>(load.pattern.scatters() ? topology_->largestHost() : 1);
  return kHeaderBytes + givers * kLabelBytes +
         std::min(givers * blocks * load.blockBytes, load.totalBytes);
}

}  // namespace allfold::detail
