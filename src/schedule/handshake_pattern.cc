#include "schedule/handshake_pattern.h"

#include "base/bytes.h"
#include "schedule/cost.h"

namespace allfold::detail {
namespace {

constexpr int kMostRadix = 32;

// The overhead of a message is weighted by this factor. A call's data adds to every message, so of
// two patterns that take about as long when empty, the one with fewer messages is better.
constexpr double kMessageWeight = 1.4;

// A pattern whose radices multiply to exactly the number of hosts is preferred even if it is slower
// by this factor when empty, because it saves time once it carries data.
constexpr double kExactWorth = 1.1;

// A host's receive buffers for the handshake share kInboxBytes, but each has from kLeastCapacity to
// kMostCapacity bytes.
constexpr size_t kInboxBytes = kMiB;
constexpr size_t kLeastCapacity = 32 * kKiB;
constexpr size_t kMostCapacity = 129 * kKiB;

// Counts are clamped to this value, which is far more than fits any message, and small enough that
// no product of sizes overflows.
constexpr size_t kMostCount = 16 * kMiB;

// Returns up to `count` rounds that reach all hosts, with radices that are as even as possible. If
// `aligned` is set, a radix is rounded up to a power of two wherever that divides the hosts into
// whole groups.
std::vector<HandshakePattern::Round> roundsFor(int hosts, int count, bool aligned) {
  std::vector<HandshakePattern::Round> rounds;
  for (int known = 1; known < hosts; known *= rounds.back().radix) {
    const int even = radixFor(divideUp(hosts, known), count--);
    const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(even)));
    rounds.push_back({known, aligned && hosts % (known * power) == 0 ? power : even});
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
  const int hosts = topology.hostCount();
  for (int levels = log2ceil(hosts); levels > 0 && radixFor(hosts, levels) <= kMostRadix;
       --levels) {
    for (const bool aligned : {false, true}) {
      std::vector<Round> rounds = roundsFor(hosts, levels, aligned);
      double time = 0;
      for (const Round& round : rounds) {
        time += prices.ofHandshakeRound(round.radix - 1, kHeaderBytes);
      }
      time /= rounds.back().known * rounds.back().radix == hosts ? kExactWorth : 1;
      if (rounds_.empty() || time <= best) {
        best = time;
        rounds_ = std::move(rounds);
      }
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

int HandshakePattern::shifted(int host, int distance, int sign) const {
  if (const int hosts = topology_->hostCount(); !reachesEachHostOnce()) {
    return (host + hosts + sign * (distance % hosts)) % hosts;
  }
  int sum = 0;
  for (const auto& [known, radix] : rounds_) {
    sum += (host / known + radix + sign * (distance / known % radix)) % radix * known;
  }
  return sum;
}

std::vector<int> HandshakePattern::peersOf(int rank) const {
  std::vector<int> peers;
  const int own = topology_->hostOf(rank);
  for (const auto& [known, radix] :
       topology_->indexOnHost(rank) == 0 ? rounds() : rounds().first(0)) {
    for (int distance = known; distance < known * radix; distance += known) {
      for (const int host : {after(own, distance), before(own, distance)}) {
        peers.push_back(topology_->members(host).front());
      }
    }
  }
  return peers;
}

size_t HandshakePattern::inputBytes(const Load& load) const {
  return load.blockBytes *
         static_cast<size_t>(load.pattern.scatters() ? reach_ * topology_->largestHost() : 1);
}

// A range of leaves splits into at most two subtrees of each height, and about one on average.
// messageBytes() uses the bound, and typicalBytes() the average.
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
  const auto known = static_cast<size_t>(round.known);
  const size_t wholeSubtrees = reachesEachHostOnce() ? known >> std::countr_zero(known) : known;
  const size_t leaves = load.anyOrder || hostsAreSubtrees ? wholeSubtrees : ranks;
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
