// Turns a schedule into a program. Round r's sends are staged at the end of stage r, and its
// receives and folds are stage r + 1.
#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "schedule/packing.h"
#include "schedule/program.h"

namespace allfold::detail {
namespace {

/// How one message within the host travels.
struct Route {
  enum Kind : uint8_t {
    staged,  // Through the sender's slot.
    reply,   // A result goes over its operand, whose cache lines the sender has just fetched.
    pulled,  // The receiver reads the sender's input.
    pushed,  // The sender writes the receiver's output.
  };

  int peer;
  Kind kind;
  Region region;
  uint32_t offset = 0;  // In the sender's slot.
};

/// What one rank sends within the host. It follows from that rank's schedule alone, so that the
/// others can work it out too.
struct HostTraffic {
  std::vector<Route> routes;
  uint32_t slotBytes = 0;
  size_t scratchBytes = 0;
  bool endsWithPull = false;
  size_t lastReplies = 0;  // The replies of the last round, if that does nothing else.
};

class Lowering {
 public:
  Lowering(const ProgramKey& key, const Topology& topology, int rank)
      : key_(key), pattern_(key.problem.pattern()), topology_(topology), rank_(rank) {}

  Program run(const std::function<Schedule(int)>& scheduleOf) {
    schedule_ = scheduleOf(rank_);
    places_.resize(schedule_.allocations.size());
    countSends();
    if (key_.lossless) {
      packing_.emplace(schedule_, [&](int peer) { return isLocal(peer); });
    }
    program_.key = key_;
    program_.units = schedule_.units;
    if (pattern_.hasBlocks() && !topology_.isContiguous()) {
      program_.ranksByPosition = topology_.members(0, topology_.hostCount());
    }
    program_.usesNetwork = topology_.hostCount() > 1;
    program_.drains = !program_.usesNetwork;
    bool endsWithPull = false;
    const std::span<const int> members = topology_.members(topology_.hostOf(rank_));
    for (const int member : members) {
      if (member != rank_ && !isLocal(member)) {
        program_.usesNetwork = true;
      }
      const HostTraffic traffic = trafficOf(member == rank_ ? schedule_ : scheduleOf(member));
      program_.usesHost = program_.usesHost || (member != rank_ && isLocal(member));
      program_.slotBytes = std::max<size_t>(program_.slotBytes, traffic.slotBytes);
      program_.scratchBytes = std::max(program_.scratchBytes, traffic.scratchBytes);
      program_.usesOwnSlot = program_.usesOwnSlot || (member == rank_ && traffic.slotBytes > 0);
      endsWithPull = endsWithPull || traffic.endsWithPull;
      program_.drains = program_.drains && traffic.lastReplies + 1 == members.size();
      program_.replies =
          program_.replies || std::ranges::count(traffic.routes, Route::reply, &Route::kind) > 0;
      // Both lists are taken from the back.
      std::ranges::copy_if(
          traffic.routes.rbegin(), traffic.routes.rend(), std::back_inserter(routes_[member]),
          [&](const Route& route) { return member == rank_ || route.peer == rank_; });
    }
    program_.stages.resize(schedule_.rounds.size() + (endsWithPull ? 2 : 1));
    for (size_t index = 0; index < schedule_.rounds.size(); ++index) {
      lowerRound(index);
    }
    for (Stage& stage : program_.stages) {
      finish(stage);
    }
    return std::move(program_);
  }

 private:
  void countSends() {
    sends_.resize(places_.size());
    for (const Round& round : schedule_.rounds) {
      for (const auto& [peer, region] : round.sends) {
        if (region.space == Space::scratch) {
          ++sends_[region.allocation];
        }
      }
    }
  }

  void finish(Stage& stage) {
    // A rank copies its own block first, while that is still in its cache.
    if (readsInputs(key_.access) && !pattern_.folds && pattern_.hasBlocks()) {
      std::ranges::stable_partition(stage.steps, [](const Step& step) {
        return !step.folds && step.sources.front().isOwn(Space::input);
      });
    }
    for (Step& step : stage.steps) {
      const auto isCallers = [](const Place& place) { return place.space <= Space::output; };
      step.usesBuffers =
          std::ranges::any_of(step.sources, isCallers) || std::ranges::any_of(step.outs, isCallers);
      stage.readsPeers =
          stage.readsPeers || std::ranges::any_of(step.sources, [](const Place& place) {
            return place.space == Space::input && place.member != Place::kOwn;
          });
      program_.widestStep = std::max({program_.widestStep, step.sources.size(), step.outs.size()});
    }
    std::ranges::sort(stage.awaited);
    stage.awaited.erase(std::ranges::unique(stage.awaited).begin(), stage.awaited.end());
  }

  bool isLocal(int peer) const {
    return key_.access != Access::network && topology_.hostOf(peer) == topology_.hostOf(rank_);
  }

  uint32_t bytesOf(const Region& region) const {
    return std::max(region.piece.units * static_cast<uint32_t>(key_.sizeOf(region.form)), 1U);
  }

  static bool isWholeAllocation(const Schedule& schedule, const Region& region) {
    return region.space == Space::scratch && region == schedule.allocations[region.allocation];
  }

  /// Whether `received` is only read by the operations of the round that receives it.
  static bool endsWithRound(const Schedule& schedule, const Round& own, const Region& received) {
    const auto isPart = [&](const Region& region) {
      return region.space == Space::scratch && region.allocation == received.allocation;
    };
    return std::ranges::none_of(schedule.rounds, [&](const Round& round) {
      const auto outlasts = [&](const Operation& operation) {
        return isPart(operation.out) ||
               (&round != &own && std::ranges::any_of(operation.sources, isPart));
      };
      return std::ranges::any_of(round.sends, isPart, &Transfer::region) ||
             std::ranges::any_of(round.operations, outlasts);
    });
  }

  /// The receiver's schedule does not say where elements come from, so any may be a peer's input.
  bool mayBePulled(const Region& received) const {
    return readsInputs(key_.access) && received.form == Form::element;
  }

  /// Whether folds can read a message of this host where it lies, instead of a copy in scratch. A
  /// peer keeps its input unchanged for one round only.
  bool readsInPlace(const Schedule& schedule, const Round& round, const Region& received) const {
    return isWholeAllocation(schedule, received) && key_.access != Access::singleCopy &&
           (!mayBePulled(received) || endsWithRound(schedule, round, received));
  }

  /// Whether a message to or from another host must go through scratch, to be in one piece.
  bool isScattered(const Region& region) const {
    return region.space <= Space::output && region.piece.units > 1 && key_.isStrided();
  }

  bool isPacked(const Region& region) const { return key_.lossless && region.piece.units > 0; }
  bool goesThroughScratch(const Region& region) const {
    return isScattered(region) || isPacked(region);
  }

  /// The operands that a rank has received in its peers' slots, by peer and piece, with their
  /// sizes.
  using Operands = std::map<std::pair<int, Piece>, size_t>;

  bool isPulled(const Schedule& schedule, const Round& round, const Region& sent) const {
    if (sent.space != Space::input || !readsInputs(key_.access)) {
      return false;
    }
    // Reading in the last round would add a stage, in which the sender waits for its readers. But
    // all hosts must have the same number of stages, whatever their buffers.
    if (topology_.hostCount() > 1) {
      return &round != &schedule.rounds.back();
    }
    return key_.access != Access::shared || &round == &schedule.rounds.front();
  }

  /// On one host, whatever is not an operand of a fold goes to the receiver's output.
  bool isPushed(const Region& sent) const {
    return writesOutputs(key_.access) &&
           (!pattern_.folds || (sent.space != Space::input && sent.form == Form::element));
  }

  /// For a message that is not pulled. `last` is the round's previous route, if it has one.
  Route routeOf(const Transfer& send, const Route* last, Operands& operands,
                uint32_t& slotBytes) const {
    const auto& [peer, region] = send;
    if (isPushed(region)) {
      return {peer, Route::pushed, region};
    }
    if (const auto operand = operands.find({peer, region.piece});
        operand != operands.end() && operand->second >= bytesOf(region)) {
      operands.erase(operand);
      return {peer, Route::reply, region};
    }
    // Several peers can read one staged copy, unless it is an operand that a reply may overwrite.
    if (last != nullptr && last->kind == Route::staged && last->region == region &&
        (!pattern_.folds || region.space == Space::output)) {
      return {peer, Route::staged, region, last->offset};
    }
    return {peer, Route::staged, region, std::exchange(slotBytes, slotBytes + bytesOf(region))};
  }

  /// Notes the operands that replies may go over, and corrects the scratch that the round needs.
  void countReceives(const Schedule& schedule, const Round& round, Operands& operands,
                     size_t& scratchBytes) const {
    for (const auto& [peer, region] : round.receives) {
      if (!isLocal(peer)) {
        scratchBytes += goesThroughScratch(region) ? bytesOf(region) : 0;
        continue;
      }
      const bool isReadInPlace = readsInPlace(schedule, round, region);
      scratchBytes -= isReadInPlace ? bytesOf(region) : 0;
      // The peer looks for a reply where it staged its last message of this piece. So there is no
      // reply if that message was copied out, or may be the peer's input.
      if (isReadInPlace && !mayBePulled(region)) {
        operands[{peer, region.piece}] = bytesOf(region);
      } else {
        operands.erase({peer, region.piece});
      }
    }
  }

  HostTraffic trafficOf(const Schedule& schedule) const {
    HostTraffic traffic;
    std::vector<Route>& routes = traffic.routes;
    for (const Region& region : schedule.allocations) {
      traffic.scratchBytes += bytesOf(region);
    }
    Operands operands;
    for (const Round& round : schedule.rounds) {
      const size_t first = routes.size();
      std::set<std::tuple<Space, uint32_t, Piece>> copied;
      for (const Transfer& send : round.sends) {
        const Region& sent = send.region;
        if (isLocal(send.peer)) {
          const Route* last = routes.size() > first ? &routes.back() : nullptr;
          routes.push_back(isPulled(schedule, round, sent)
                               ? Route{send.peer, Route::pulled, sent}
                               : routeOf(send, last, operands, traffic.slotBytes));
        } else if (goesThroughScratch(sent) &&
                   copied.emplace(sent.space, sent.allocation, sent.piece).second) {
          traffic.scratchBytes += bytesOf(sent);
        }
      }
      const auto count = [&](Route::Kind kind) {
        return static_cast<size_t>(
            std::ranges::count(std::span(routes).subspan(first), kind, &Route::kind));
      };
      const bool onlyReplies =
          round.operations.empty() && count(Route::reply) == round.sends.size();
      traffic.lastReplies = onlyReplies ? round.sends.size() : 0;
      traffic.endsWithPull = count(Route::pulled) > 0;
      countReceives(schedule, round, operands, traffic.scratchBytes);
    }
    return traffic;
  }

  void lowerRound(size_t index) {
    const Round& round = schedule_.rounds[index];
    Stage& before = program_.stages[index];
    Stage& after = program_.stages[index + 1];
    for (const auto& [peer, region] : round.sends) {
      if (!isLocal(peer)) {
        continue;
      }
      const Route route = nextRoute(rank_);
      if (route.kind == Route::pulled) {
        program_.stages[index + 2].awaited.push_back(topology_.indexOnHost(peer));
      } else {
        stageSend(before, route);
      }
    }
    sendToOtherHosts(before, round);
    for (const auto& [peer, region] : round.receives) {
      if (isLocal(peer)) {
        receiveLocally(after, round, peer, region);
        noteWrite(region);
        continue;
      }
      const Place place = goesThroughScratch(region) ? takeScratch(region) : placeFor(region);
      before.receives.push_back(overNetwork(peer, region, place));
      if (packing_ && isPacked(region)) {
        packing_->receive(after, {peer, region}, place,
                          [&](const Region& plain) { return withPlainBuffers(placeFor(plain)); });
      } else if (isScattered(region)) {
        copy(after, region, place, placeFor(region));
      }
    }
    for (const auto& [sources, out, folds] : round.operations) {
      Step step{out.piece, sources.front().form, out.form, folds, {}, {}};
      for (const Region& source : sources) {
        step.sources.push_back(placeOf(source));
        step.compressedSources += source.form == Form::compressed ? 1 : 0;
        program_.needsPlain = program_.needsPlain || source.space == Space::output;
      }
      step.outs.push_back(placeFor(out));
      after.steps.push_back(std::move(step));
      noteWrite(out, folds ? nullptr : &sources.front());
    }
  }

  void noteWrite(const Region& out, const Region* copied = nullptr) {
    if (packing_) {
      packing_->overwrite(out, copied);
    }
  }

  void sendToOtherHosts(Stage& stage, const Round& round) {
    std::map<Piece, Place> joined;
    for (const auto& [peer, region] : round.sends) {
      if (isLocal(peer)) {
        continue;
      }
      if (packing_ && isPacked(region)) {
        const Place message = packing_->send(
            stage, region, [&](const Region& plain) { return withPlainBuffers(placeOf(plain)); },
            [&](const Region& plain) { return takeScratch(plain); });
        stage.sends.push_back(overNetwork(peer, region, message));
        continue;
      }
      if (isScattered(region) && !joined.contains(region.piece)) {
        copy(stage, region, placeOf(region), joined[region.piece] = takeScratch(region));
        program_.needsPlain = program_.needsPlain || region.space == Space::output;
      }
      const Place place = isScattered(region)       ? joined.at(region.piece)
                          : region.piece.units == 0 ? takeScratch(region)
                                                    : placeOf(region);
      stage.sends.push_back(overNetwork(peer, region, place));
    }
  }

  Route nextRoute(int sender) {
    std::vector<Route>& routes = routes_.at(sender);
    const Route route = routes.at(routes.size() - 1);
    routes.pop_back();
    return route;
  }

  NetworkTransfer overNetwork(int peer, const Region& region, const Place& place) {
    return {peer, region.piece, region.form, withPlainBuffers(place)};
  }

  /// Notes that `place` is used in a way that a strided view does not allow, and returns it.
  Place withPlainBuffers(const Place& place) {
    program_.needsPlain = program_.needsPlain || place.space <= Space::output;
    return place;
  }

  static void copy(Stage& stage, const Region& region, const Place& from, const Place& to) {
    stage.steps.push_back({region.piece, region.form, region.form, false, {from}, {to}});
  }

  void stageSend(Stage& stage, const Route& route) {
    const Region& region = route.region;
    Place to{Space::slot, Place::kOwn, route.offset};
    if (route.kind == Route::pushed) {
      const auto ownBlock = static_cast<uint32_t>(topology_.positionOf(rank_));
      to = inBuffer({Space::output, pattern_.gathers() ? Piece{true, ownBlock} : region.piece},
                    topology_.indexOnHost(route.peer));
    } else if (route.kind == Route::reply) {
      to = theirOperands_.at({route.peer, region.piece});
    } else {
      ownOperands_[{route.peer, region.piece}] = to;
      if (std::exchange(stagedTo_, route.offset + 1) == route.offset + 1) {
        return;  // It has been staged already, for an earlier peer.
      }
    }
    // If a fold of this stage makes the data, that fold also writes the message, out of L1.
    const Place from = placeOf(region);
    const auto fold = std::ranges::find_if(stage.steps, [&](const Step& step) {
      return step.folds && !step.usesCodec() && step.piece == region.piece &&
             step.outs.front() == from;
    });
    if (fold == stage.steps.end()) {
      copy(stage, region, from, to);
      program_.needsPlain = program_.needsPlain || region.space == Space::output;
    } else if (from.space == Space::scratch && isWholeAllocation(schedule_, region) &&
               sends_[region.allocation] == 1 && !isRead(stage, from) &&
               (route.kind != Route::reply || fold->from == fold->to)) {
      // Nothing else needs it in scratch. A kernel can write over a source only in its own form.
      places_[region.allocation] = fold->outs.front() = to;
    } else {
      fold->outs.push_back(to);
    }
  }

  static bool isRead(const Stage& stage, const Place& place) {
    return std::ranges::any_of(
        stage.steps, [&](const Step& step) { return std::ranges::count(step.sources, place) > 0; });
  }

  void receiveLocally(Stage& stage, const Round& round, int peer, const Region& region) {
    const int member = topology_.indexOnHost(peer);
    const Route route = nextRoute(peer);
    stage.awaited.push_back(member);
    Place from{Space::slot, member, route.offset};
    if (route.kind == Route::pushed) {
      return;
    }
    if (route.kind == Route::pulled) {
      from = inBuffer(route.region, member);
    } else if (route.kind == Route::reply) {
      from = ownOperands_.at({peer, region.piece});
    }
    if (readsInPlace(schedule_, round, region)) {
      places_[region.allocation] = theirOperands_[{peer, region.piece}] = from;
    } else {
      copy(stage, region, from, placeFor(region));
    }
  }

  Place inBuffer(const Region& region, int member) const {
    const bool blocks = region.space == Space::input ? pattern_.scatters() : pattern_.gathers();
    return {region.space, member, blocks || !pattern_.hasBlocks() ? region.piece.first : 0};
  }

  Place takeScratch(const Region& region) {
    return {Space::scratch, Place::kOwn,
            std::exchange(scratchUsed_, scratchUsed_ + bytesOf(region))};
  }

  /// As placeOf(), for a region that is written. It allocates the region's scratch at first use.
  Place placeFor(const Region& region) {
    if (region.space == Space::scratch && !places_[region.allocation]) {
      places_[region.allocation] = takeScratch(schedule_.allocations[region.allocation]);
    }
    return placeOf(region);
  }

  Place placeOf(const Region& region) const {
    if (region.space != Space::scratch) {
      return inBuffer(region, Place::kOwn);
    }
    Place place = places_.at(region.allocation).value_or(Place{Space::scratch});
    (place.space >= Space::scratch ? place.skipped : place.offset) +=
        region.piece.first - schedule_.allocations[region.allocation].piece.first;
    return place;
  }

  const ProgramKey& key_;
  const Pattern& pattern_;
  const Topology& topology_;
  int rank_;
  Schedule schedule_;
  Program program_;
  std::optional<Packing> packing_;
  std::map<int, std::vector<Route>> routes_;  // By sender: this rank's, and those that lead to it.
  std::vector<std::optional<Place>> places_;  // These two are by allocation.
  std::vector<int> sends_;
  std::map<std::pair<int, Piece>, Place> ownOperands_;    // By peer, in this rank's slot,
  std::map<std::pair<int, Piece>, Place> theirOperands_;  // and in the peer's.
  uint32_t scratchUsed_ = 0;
  size_t stagedTo_ = 0;  // The last offset staged, plus one.
};

}  // namespace

Program lower(const ProgramKey& key, const Topology& topology, int rank,
              const std::function<Schedule(int)>& scheduleOf) {
  return Lowering(key, topology, rank).run(scheduleOf);
}

Program lower(const ProgramKey& key, const Topology& topology, int rank) {
  return lower(key, topology, rank, schedulesOf(key.problem, topology, rank));
}

}  // namespace allfold::detail
