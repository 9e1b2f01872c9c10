#include "schedule/cost.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "schedule/butterfly.h"
#include "schedule/program_cache.h"

namespace allfold::detail {
namespace {

// Times within a host, in nanoseconds per round or per byte. Only the network is measured at run
// time, so these are fixed at values typical of a server's core.
constexpr double kHostRound = 1000;
constexpr double kHostByte = 0.1;   // Between two cores.
constexpr double kFoldByte = 0.02;  // The operands are still in cache.
constexpr double kMostSocketByte = 0.4;

// The shares of the work within a host, and of the folding, that do not overlap with the network's
// work on other segments.
constexpr double kUnhiddenShare = 0.8;
constexpr double kUnhiddenFolding = 0.25;

// The bytes that each message adds on the wire, for its headers and acknowledgement.
constexpr double kHeaderBytes = 128;

// A call is never cut so finely that a message's time on the wire falls below this many times its
// overhead.
constexpr double kLeastOverheads = 1.2;

// Once there are kEnoughSegments to hide the first segment's trip, messages are not cut below
// kFullMessageBytes, which is what a network card takes in one piece. Rails only put more cores to
// work, so they never justify messages below that size.
constexpr double kFullMessageBytes = 88 * kKiB;
constexpr double kEnoughSegments = 16;

// More segments are chosen only if they cut the modelled time to this fraction. The model sees
// small gains from short segments, which a real socket's work on each message cancels. Calls with a
// root are exempt, because only they take long to get all links busy.
constexpr double kLeastGain = 0.95;

// With more than kFewHosts hosts, messages cost more than the model accounts for: connections,
// buffers and the chance of a late peer. So a rank has a budget of kMessagesPerDoubling *
// log2(hosts) messages for each kBudgetBytes of the call, and a plan that exceeds it counts as
// twice as slow.
constexpr double kFewHosts = 32;
constexpr double kMessagesPerDoubling = 6;
constexpr double kBudgetBytes = 512 * kKiB;

// On a slow link, short messages keep a rate limiter and TCP's window steady.
constexpr double kSlowMessageBytes = 32 * kKiB;

// A segment must outlast the latency by this factor, for the few that are in flight to fill a link.
constexpr double kLeastLatencies = 8;

// The time of work on the wire and on the CPUs that runs concurrently. The overlap is not perfect,
// so a sixteenth of the shorter time is added.
double overlapped(double wire, double ranks) {
  return std::max(wire, ranks) + std::min(wire, ranks) / 16;
}

// The message size to aim for: large enough to hide MPI's rendezvous handshake, and small enough to
// stay in cache until the message is folded.
double bestMessageBytes(double perHost) {
  return static_cast<double>(perHost > 1 ? 252 * kKiB : kMiB);
}

// The bytes per element that a host sends after it has folded its ranks' inputs. In exact mode it
// sends one value for each subtree that its ranks form.
double bytesLeavingHost(const ProgramKey& key, const Topology& topology) {
  if (key.problem.mode == Mode::relaxed) {
    return static_cast<double>(key.partialSize);
  }
  Butterfly butterfly({}, {}, topology);
  size_t most = 0;
  for (int host = 0; host < std::min(topology.hostCount(), 4); ++host) {
    size_t bytes = 0;
    for (const Subtree& leaves : butterfly.subtreesOf({Butterfly::kHost, host, host + 1})) {
      bytes += leaves.size() > 1 ? key.partialSize : key.elementSize;
    }
    most = std::max(most, bytes);
  }
  return static_cast<double>(most);
}

// The bytes that one value takes on the wire. A compressed value takes one or two, and is counted
// as one. `leaving` is the result of bytesLeavingHost(), or 0 if that does not apply.
double bytesOfValue(const ProgramKey& key, Form form, double leaving) {
  return form == Form::compressed ? 1
         : leaving > 0            ? leaving
                                  : static_cast<double>(key.sizeOf(form));
}

// Returns the hosts that are likely to have the most traffic, whose schedules are the only ones
// priced. The last holder in the first node has the longest slice. The last node may have more
// hosts than holders, or too few hosts. In a call with a root, the root's neighbours on each level
// do the work that the root is spared.
std::set<int> busiestHosts(const Butterfly& butterfly, const Pattern& pattern) {
  const int last = butterfly.topology().size() - 1;
  const std::vector<Butterfly::Node> path = butterfly.pathOf(0);
  std::set hosts{last};
  if (last > 0) {
    hosts.insert({path[2].end - 1, butterfly.pathOf(last)[2].first});
  }
  for (size_t index = 1; pattern.hasRoot() && index + 1 < path.size(); ++index) {
    hosts.insert({0, path[index].end});
  }
  return hosts;
}

}  // namespace

Prices::Prices(Link link)
    : latency(link.latency),
      overhead(link.overhead),
      wireByte(link.byteTime / 1000.0),
      socketByte(std::min(wireByte / 2, kMostSocketByte)),
      sharesCores(link.sharesCores),
      isSlow(link.isSlow()) {}

// Receives are charged on top of sends only if the messages arrive while the rank is still sending.
// Otherwise it pays for the busier direction alone. On a short link, the measured overhead already
// includes both directions.
double Prices::ofRound(double sends, double receives, double bytes) const {
  const double spread = (std::max(sends, receives) - 1) * overhead;
  return std::max(latency + std::max(spread, bytes * wireByte),
                  latency > 4 * overhead ? (sends + receives) * overhead : 0);
}

double Prices::ofHandshakeRound(double messages, size_t bytes) const {
  const auto each = static_cast<double>(bytes);
  return ofRound(messages, messages, (messages - 1) * (each + kHeaderBytes)) + each * wireByte;
}

double costOfCarrying(const HandshakePattern& handshake, const HandshakePattern::Load& load,
                      const Topology& topology, const Prices& prices) {
  double time = 0;
  for (const HandshakePattern::Round& round : handshake.rounds()) {
    const size_t bytes = handshake.typicalBytes(load, round);
    // In a call with a root, most of the handshake's messages carry no data.
    const double share =
        prices.sharesCores && load.pattern.hasRoot() ? 1.0 / (round.known * round.radix) : 1;
    const double messages = round.radix - 1;
    time += share * (prices.ofHandshakeRound(messages, bytes) -
                     prices.ofHandshakeRound(messages, HandshakePattern::kHeaderBytes)) +
            messages * static_cast<double>(bytes) * kFoldByte;
  }
  if (topology.largestHost() > 1) {
    const double givers = load.pattern.givers == Ranks::all ? topology.largestHost() : 1;
    time += kHostByte * (givers * static_cast<double>(handshake.inputBytes(load)) +
                         static_cast<double>(handshake.outcomeBytes(load)));
  }
  return time;
}

ProgramCost::ProgramCost(const ProgramKey& key, const Topology& topology, const Topology& hosts)
    : key_(key), perHost_(topology.largestHost()), hosts_(hosts.size()) {
  const Pattern& pattern = key.problem.pattern();
  blocks_ = pattern.hasBlocks() ? topology.size() : 1;
  const Butterfly butterfly(key.problem, key.problem.shape, hosts);
  const double leaving = pattern.folds && perHost_ > 1 ? bytesLeavingHost(key, topology) : 0;
  for (const int host : pattern.isPairwise() ? std::set{0} : busiestHosts(butterfly, pattern)) {
    add(schedulesOf(key.problem, hosts, host)(host), butterfly.pathOf(0).size() - 2, leaving);
  }
}

void ProgramCost::add(const Schedule& schedule, size_t foldingRounds, double leavingBytes) {
  const Pattern& pattern = key_.problem.pattern();
  units_ = schedule.units;
  // The schedule has one rank on each host, so each of its blocks stands for the blocks of all that
  // host's ranks.
  const double blocks = (pattern.scatters() ? perHost_ : 1) * (pattern.gathers() ? perHost_ : 1);
  const double messages = pattern.isPairwise() ? perHost_ : 1;
  const auto bytesOf = [&](const Region& region, bool isLeaving) {
    return bytesOfValue(key_, region.form, isLeaving ? leavingBytes : 0) * blocks *
           region.piece.units / units_;
  };
  rounds_.resize(schedule.rounds.size());
  Traffic total;
  std::array<double, 2> totalBytes{};
  for (size_t index = 0; index < rounds_.size(); ++index) {
    const Round& round = schedule.rounds[index];
    Traffic& most = rounds_[index];
    for (size_t way = 0; way < 2; ++way) {
      double bytes = 0;
      for (const auto& [peer, region] : way == 0 ? round.sends : round.receives) {
        bytes += bytesOf(region, index < foldingRounds);
        most.share =
            std::max(most.share, region.piece.units / (pattern.hasBlocks() ? hosts_ : units_));
      }
      most.bytes = std::max(most.bytes, bytes);
      totalBytes[way] += bytes;
    }
    const auto hasData = [](const Transfer& transfer) { return transfer.region.piece.units > 0; };
    const double sends =
        messages * static_cast<double>(std::ranges::count_if(round.sends, hasData));
    const double receives =
        messages * static_cast<double>(std::ranges::count_if(round.receives, hasData));
    most.sends = std::max(most.sends, sends);
    most.receives = std::max(most.receives, receives);
    total.sends += sends;
    total.receives += receives;
  }
  double scratch = pattern.hasBlocks() && !pattern.isPairwise()
                       ? blocks_ * static_cast<double>(key_.elementSize)
                       : 0;
  for (const Region& region : schedule.allocations) {
    scratch += bytesOf(region, true);
  }
  scratchBytes_ = std::max(scratchBytes_, scratch);
  total_ = {std::max(total_.sends, total.sends), std::max(total_.receives, total.receives),
            std::max({total_.bytes, totalBytes[0], totalBytes[1]})};
}

ProgramCost::Spread ProgramCost::spreadOf(const Traffic& round, const ButterflyShape& shape) const {
  const Pattern& pattern = key_.problem.pattern();
  if (pattern.isPairwise()) {
    return {perHost_, perHost_, 1};
  }
  const double handlers = std::min<double>(shape.handlers, perHost_);
  const double receivers = std::max<double>(shape.rails, round.share * handlers);
  const double senders =
      std::max(std::min(round.share * (round.sends + 1), 1.0) * handlers, receivers);
  // Below the top level, a host's blocks are spread over `rails` hosts of each child, which cuts
  // the top level's messages into more pieces.
  const bool isTop = &round == (pattern.folds ? &rounds_.back() : &rounds_.front());
  return {senders, receivers,
          pattern.hasBlocks() && isTop
              ? std::clamp<double>(hosts_ / (round.receives + 1), 1, shape.rails)
              : 1};
}

double ProgramCost::timeOnHost(double length, const ButterflyShape& shape) const {
  const Pattern& pattern = key_.problem.pattern();
  // Each rank copies its data in and out, and the handlers read every rank's.
  const double group = std::min<double>(perHost_, ButterflyShape::kMostHandlers);
  const double reads = (group + perHost_ / group - 1) / std::min<double>(shape.handlers, group);
  const double passes =
      pattern.isPairwise() ? 2 * perHost_ / blocks_ : 2 + (pattern.folds ? reads : 0);
  return passes * blocks_ * length * static_cast<double>(key_.elementSize) * kHostByte +
         (perHost_ > group ? 4 : 2) * kHostRound;
}

// Segments form a pipeline. The first one takes every round in turn, and each further one adds the
// time of the busiest resource.
double ProgramCost::timeOf(double count, double segments, const ButterflyShape& shape,
                           const Prices& prices) const {
  const double length = std::ceil(count / segments / units_) * units_;
  double first = 0;
  double folding = 0;
  double sockets = 0;
  double headers = 0;
  for (const Traffic& round : rounds_) {
    if (const double bytes = round.bytes * length; bytes > 0) {
      const auto [senders, receivers, cuts] = spreadOf(round, shape);
      const double added = receivers * std::max(round.sends, round.receives) * kHeaderBytes;
      first += prices.ofRound(cuts * round.sends * receivers / senders, cuts * round.receives,
                              bytes + added);
      // Senders take turns on their link, so their last messages all end at once.
      first +=
          std::min((std::clamp(round.receives, 1.0, senders / receivers) - 1) * prices.overhead,
                   bytes * prices.wireByte);
      folding += bytes / receivers * kFoldByte;
      sockets = std::max(sockets, total_.bytes * length / receivers * prices.socketByte);
      headers += added;
    }
  }
  const double onHost = perHost_ > 1 ? timeOnHost(length, shape) : 0;
  const double ranks = (total_.sends + total_.receives) * prices.overhead + sockets;
  const double wire = (total_.bytes * length + headers) * prices.wireByte;
  const double further = std::max(overlapped(wire, ranks), prices.latency) +
                         folding * kUnhiddenFolding + onHost * kUnhiddenShare;
  const double time = first + folding + onHost + (segments - 1) * further;
  const double callBytes = count * blocks_ * static_cast<double>(key_.elementSize);
  const double budget = kMessagesPerDoubling * log2ceil(static_cast<int>(hosts_)) *
                        std::max(callBytes / kBudgetBytes, 1.0);
  return hosts_ > kFewHosts && segments * total_.sends > budget ? 2 * time : time;
}

double ProgramCost::lengthThatFits(const ButterflyShape& shape) const {
  const double stages = static_cast<double>(rounds_.size()) + (perHost_ > 1 ? 3 : 1);
  const double blocks = perHost_ == 1                         ? 0
                        : key_.problem.pattern().isPairwise() ? perHost_
                                                              : blocks_;
  const double memory = std::max(scratchBytes_ / shape.rails / kScratchLimit,
                                 blocks * static_cast<double>(key_.elementSize) / kStagingBytes);
  return memory > 0 ? 1 / memory / std::min<double>(stages, kMostLanes) : HUGE_VAL;
}

ProgramCost::Segments ProgramCost::cut(size_t count, const ButterflyShape& shape,
                                       const Prices& prices) const {
  double bytes = 0;
  double messages = 0;
  for (const Traffic& round : rounds_) {
    bytes += round.bytes;
    // If the parts of a round do not line up with the slices of the host's handlers, messages are
    // also cut at the slices' boundaries.
    const double parts = round.share > 0 ? std::round(shape.rails / round.share) : 1;
    const double handlers = std::min<double>(shape.handlers, perHost_);
    const bool isCut = std::fmod(std::max(parts, handlers), std::min(parts, handlers)) != 0;
    messages += (spreadOf(round, shape).receivers + (isCut ? round.share * handlers : 0)) *
                std::max(round.sends, round.receives);
  }
  if (messages == 0 || key_.problem.algorithm == Algorithm::ring) {
    return {count, 0};
  }
  // The variables below are segment lengths, in elements of a block.
  const auto whole = static_cast<double>(count);
  const auto withMessagesOf = [&](double mean) { return mean * messages / bytes; };
  const double full = withMessagesOf(prices.isSlow ? kSlowMessageBytes : kFullMessageBytes);
  const double shortest = std::max(
      {withMessagesOf(kLeastOverheads * prices.overhead / prices.wireByte), units_,
       shape.rails > 1 && !key_.problem.compressed ? full
                                                   : std::min(full, whole / kEnoughSegments)});
  const double wanted = std::max(
      {withMessagesOf(prices.isSlow ? kSlowMessageBytes : bestMessageBytes(perHost_)), shortest,
       kLeastLatencies * (prices.latency - prices.overhead) / prices.wireByte / total_.bytes});
  const double longest = std::max(std::min(wanted, lengthThatFits(shape)), units_);

  Segments found{static_cast<size_t>(longest), HUGE_VAL};
  const auto fewest = static_cast<size_t>(std::ceil(whole / longest));
  const double leastGain = key_.problem.pattern().hasRoot() ? 1 : kLeastGain;
  const bool mayBeShort = shape.rails == 1 || fewest == 1 || longest >= shortest;
  for (size_t segments = fewest;
       (segments == fewest && mayBeShort) || whole >= shortest * static_cast<double>(segments);
       segments += (segments + 3) / 4) {
    if (const double time = timeOf(whole, static_cast<double>(segments), shape, prices);
        time < found.time * leastGain) {
      found = {segments == 1 ? found.count : divideUp(count, segments), time};
    }
  }
  return found;
}

}  // namespace allfold::detail
