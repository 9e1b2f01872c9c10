// Values are folded up the butterfly, and results are copied down it. An allreduce does both. A
// reduce-scatter only goes up, and an allgather only down. A reduce comes down only towards its
// root, and a broadcast goes up only from there.
//
// A compressed call has a single level between hosts, so a value is compressed at most twice. The
// holder of a total decodes it just as the other ranks do, so that all ranks get the same bits.
#include <set>

#include "schedule/butterfly.h"

namespace allfold::detail {
namespace {

using Node = Butterfly::Node;
using Value = SubtreeValue<Region>;

Region partOf(const Region& region, Slice units) {
  return region[{units.offset - region.piece.first, units.count}];
}

class Builder {
 public:
  Builder(Schedule& schedule, const Problem& problem, Butterfly& butterfly, int rank)
      : schedule_(schedule),
        problem_(problem),
        pattern_(problem.pattern()),
        butterfly_(butterfly),
        rank_(rank),
        keepsOrder_(problem.mode == Mode::exact && !problem.compressed),
        blocks_{butterfly.ownBlocks()} {
    schedule.units = pattern_.hasBlocks() ? 1 : butterfly.units();
    findShares();
    placeResults();
  }

  void build() {
    const size_t top = path_.size() - 1;
    for (size_t index = 1; index <= top && !pattern_.gathers(); ++index) {
      // Encoding needs a round before the messages, and a single rank needs one for its fold.
      if (butterfly_.movesUp(path_[index].node.level) || problem_.compressed || top == 1) {
        schedule_.beginRound();
      }
      pattern_.folds ? foldUp(path_[index - 1], path_[index])
                     : copyUp(path_[index - 1], path_[index]);
    }
    if (pattern_.hasBlocks() && !butterfly_.topHoldsOwnBlocks()) {
      const Tier& from = pattern_.folds ? path_.back() : blocks_;
      const Tier& to = pattern_.folds ? blocks_ : path_.back();
      schedule_.beginRound();
      for (const Share& share : from.shares) {
        sendResult(share, to.node, 0);
      }
      receiveResults(to, from.node, from);
    }
    for (size_t index = top; index > 0 && !pattern_.scatters(); --index) {
      if (butterfly_.movesDown(path_[index].node.level)) {
        schedule_.beginRound();
      }
      copyDown(path_[index], path_[index - 1]);
      if (pattern_.givers == Ranks::root && path_[index].node.level == Butterfly::kHost + 1) {
        answerRoot(path_[index], path_[index - 1]);
      }
    }
  }

 private:
  /// Units that this rank holds in one node.
  struct Share {
    Slice units;
    std::vector<Value> values{};  // The fold of the node's ranks.
    std::optional<Region> result{};
  };

  /// This rank's part in one node.
  struct Tier {
    Node node;
    int replica = 0;
    std::vector<Share> shares{};

    const Share* find(Slice units) const {
      const auto after = std::ranges::upper_bound(
          shares, units.offset, {}, [](const Share& share) { return share.units.offset; });
      const Share* share = after == shares.begin() ? nullptr : &after[-1];
      return share != nullptr &&
                     units.offset + units.count <= share->units.offset + share->units.count
                 ? share
                 : nullptr;
    }
  };

  Piece pieceOf(Slice units) const {
    return {pattern_.gathers(), static_cast<uint32_t>(units.offset),
            static_cast<uint32_t>(units.count)};
  }

  void findShares() {
    const Topology& topology = butterfly_.topology();
    const Slice all{0, butterfly_.units()};
    const auto leaf = static_cast<uint32_t>(rank_);
    const std::vector<Node> nodes = butterfly_.pathOf(rank_);
    path_.reserve(nodes.size());
    path_.push_back({nodes.front(),
                     0,
                     {{all, {{{leaf, leaf + 1}, Form::element, {Space::input, pieceOf(all)}}}}}});
    for (const Node& node : std::span(nodes).subspan(1)) {
      const Tier& below = path_.back();
      Tier& tier = path_.emplace_back(
          Tier{node, below.replica + butterfly_.firstReplicaIn(node, below.node).value_or(0)});
      const auto findIn = [&](Slice units) {
        butterfly_.forEachHolder(node, tier.replica, units, [&](int holder, Slice part) {
          if (holder == rank_) {
            tier.shares.push_back({part});
          }
        });
      };
      if (pattern_.hasBlocks() && &node == &nodes.back()) {
        const int host = topology.hostOf(rank_);
        findIn({static_cast<size_t>(topology.startOf(host)), topology.members(host).size()});
        continue;
      }
      for (const Share& share : below.shares) {
        findIn(share.units);
      }
    }
  }

  // Decides where each result is stored. Where possible, a result is received straight into the
  // place where this rank finally needs it, and is forwarded from there.
  void placeResults() {
    const Slice own{static_cast<size_t>(butterfly_.topology().positionOf(rank_)), 1};
    blocks_.shares = {
        {own, {}, Region{pattern_.folds ? Space::output : Space::input, pieceOf(own)}}};
    for (Tier& tier : path_) {
      const bool isTop = &tier == &path_.back();
      const bool isNeeded = pattern_.scatters()               ? isTop
                            : pattern_.getters == Ranks::root ? hasRoot(tier.node)
                                                              : true;
      for (Share& share : isNeeded ? std::span(tier.shares) : std::span<Share>()) {
        share.result = isTop && butterfly_.topHoldsOwnBlocks() ? blocks_.shares.front().result
                                                               : placeResult(tier, share.units);
      }
    }
  }

  Region placeResult(const Tier& tier, Slice units) {
    if (tier.node.level == Butterfly::kRank) {
      const bool gets = Pattern::includes(pattern_.getters, rank_, problem_.root);
      return {gets ? Space::output : Space::input, pieceOf(units)};
    }
    const bool isEncoded = problem_.compressed && !pattern_.scatters();
    for (const Tier* below = &path_[isEncoded ? 1 : 0]; below != &tier; ++below) {
      if (const Share* share = below->find(units); share != nullptr && share->result) {
        return partOf(*share->result, units);
      }
    }
    return schedule_.allocate(isEncoded ? Form::compressed : Form::element, pieceOf(units));
  }

  bool hasRoot(const Node& node) const { return butterfly_.contains(node, problem_.root); }
  bool encodes(const Node& node) const {
    return problem_.compressed && node.level > Butterfly::kHost;
  }

  void foldUp(const Tier& below, Tier& tier) {
    const int step = butterfly_.replicasOf(below.node);
    for (int replica = below.replica; replica < butterfly_.replicasOf(tier.node); replica += step) {
      for (const Share& share : below.shares) {
        butterfly_.forEachHolder(tier.node, replica, share.units, [&](int holder, Slice part) {
          if (holder != rank_) {
            sendValues(holder, share, part, encodes(tier.node));
          }
        });
      }
    }
    const std::vector<Node> children = butterfly_.childrenOf(tier.node);
    spreadSends(children, below.node);
    for (Share& share : tier.shares) {
      for (const Node& child : children) {
        receiveValues(share, tier, child, below);
      }
      fold(share, tier);
    }
  }

  void sendValues(int peer, const Share& share, Slice units, bool encoded) {
    std::vector<Region> parts;
    parts.reserve(share.values.size());
    for (const Value& value : share.values) {
      parts.push_back(partOf(value.data, units));
    }
    if (encoded) {
      const Region code = schedule_.allocate(Form::compressed, pieceOf(units));
      schedule_.rounds.end()[-2].operations.push_back({std::exchange(parts, {code}), code, true});
    }
    for (const Region& part : parts) {
      schedule_.send(peer, part);
    }
  }

  void receiveValues(Share& share, const Tier& tier, const Node& child, const Tier& below) {
    if (const Share* own = child == below.node ? below.find(share.units) : nullptr) {
      for (const auto& [leaves, form, region] : own->values) {
        share.values.push_back({leaves, form, partOf(region, share.units)});
      }
      return;
    }
    const size_t first = share.values.size();
    const auto expect = [&](Subtree leaves) {
      const Form form = encodes(tier.node)  ? Form::compressed
                        : leaves.size() > 1 ? Form::partial
                                            : Form::element;
      share.values.push_back({leaves, form, schedule_.allocate(form, pieceOf(share.units))});
    };
    if (keepsOrder_ && child.level != Butterfly::kRank) {
      std::ranges::for_each(butterfly_.subtreesOf(child), expect);
    } else {
      const std::span<const int> ranks = butterfly_.ranksOf(child);
      const auto leaf = static_cast<uint32_t>(ranks.front());
      expect({leaf, leaf + static_cast<uint32_t>(ranks.size())});
    }
    const int replica = tier.replica % butterfly_.replicasOf(child);
    butterfly_.forEachHolder(child, replica, share.units, [&](int holder, Slice part) {
      for (size_t index = first; index < share.values.size(); ++index) {
        const Region to = partOf(share.values[index].data, part);
        if (holder != rank_) {
          schedule_.receive(holder, to);
        } else {
          schedule_.copy(partOf(below.find(part)->values[index - first].data, part), to);
        }
      }
    });
  }

  void fold(Share& share, const Tier& tier) {
    std::vector<Value>& values = share.values;
    const bool isTop = &tier == &path_.back();
    const auto foldValues = [&](std::span<const Value> sources, Form to) {
      std::vector<Region> regions(sources.size());
      std::ranges::transform(sources, regions.begin(), &Value::data);
      return schedule_.fold(std::move(regions), to != Form::partial && share.result
                                                    ? *share.result
                                                    : schedule_.allocate(to, pieceOf(share.units)));
    };
    if (encodes(tier.node)) {
      std::ranges::stable_partition(
          values, [](const Value& value) { return value.form != Form::compressed; });
      foldValues(values, Form::element);
      return;
    }
    // If all of a host's values have the same form, the encoder folds them while it compresses, so
    // no separate fold is needed.
    if (problem_.compressed && tier.node.level == Butterfly::kHost &&
        values.front().form == values.back().form) {
      return;
    }
    auto leaves = static_cast<uint32_t>(butterfly_.topology().size());
    if (!keepsOrder_) {
      leaves = 0;
      for (Value& value : values) {
        value.leaves = {leaves, leaves + 1};
        ++leaves;
      }
    }
    sortSubtrees(values);
    if (isTop) {
      foldSubtree<Region>(values, Form::element, foldValues);
    } else {
      mergeSubtrees(values, leaves, foldValues);
    }
  }

  void copyUp(const Tier& below, const Tier& tier) {
    if (!hasRoot(tier.node)) {
      return;
    }
    const std::vector<Node> children = butterfly_.childrenOf(tier.node);
    const Node& giver =
        *std::ranges::find_if(children, [&](const Node& child) { return hasRoot(child); });
    for (const Share& share :
         giver == below.node ? std::span(below.shares) : std::span<const Share>()) {
      sendResult(share, tier.node, 0);
    }
    spreadSends(children, below.node);
    receiveResults(tier, giver, below);
  }

  void copyDown(const Tier& tier, const Tier& below) {
    const auto needsResult = [&](const Node& child) {
      return pattern_.hasRoot() ? hasRoot(child) == pattern_.folds
                                : !butterfly_.firstReplicaIn(tier.node, child);
    };
    const std::vector<Node> children = butterfly_.childrenOf(tier.node);
    const int step = butterfly_.replicasOf(tier.node);
    for (const Share& share : tier.shares) {
      for (const Node& child : children) {
        const int replicas = needsResult(child) ? butterfly_.replicasOf(child) : 0;
        for (int replica = tier.replica; replica < replicas; replica += step) {
          sendResult(share, child, replica);
        }
      }
    }
    spreadSends(children, below.node);
    if (needsResult(below.node)) {
      receiveResults(below, tier.node, tier);
    }
  }

  // In a broadcast, makes the first holders send empty receipts to the root's host. A root that
  // only sends would fill its sockets' buffers, which drain at unequal rates. The last holder would
  // then have a long backlog to pass on, when all other links are already idle.
  void answerRoot(const Tier& tier, const Tier& host) {
    if (!hasRoot(tier.node)) {
      return;
    }
    const bool gives = hasRoot(host.node);
    const Node other =
        gives ? tier.node
              : butterfly_.pathOf(problem_.root)[static_cast<size_t>(&host - path_.data())];
    std::set<int> peers;
    for (const Share& share : (gives ? host : tier).shares) {
      butterfly_.forEachHolder(other, 0, share.units,
                               [&](int holder, Slice /*part*/) { peers.insert(holder); });
    }
    peers.erase(rank_);
    Round& round = schedule_.rounds.back();
    for (const int peer : peers) {
      std::vector<Transfer>& transfers = gives ? round.receives : round.sends;
      transfers.insert(transfers.begin(), {peer, schedule_.receipt()});
    }
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): placeResults() has placed all that move.
  void sendResult(const Share& share, const Node& to, int replica) {
    butterfly_.forEachHolder(to, replica, share.units, [&](int holder, Slice part) {
      if (holder != rank_) {
        schedule_.send(holder, partOf(*share.result, part));
      }
    });
  }

  /// Receives the results for the shares of `into` from their holders in `from`. `own` has the
  /// shares that this rank itself holds in `from`, which need no message.
  void receiveResults(const Tier& into, const Node& from, const Tier& own) {
    const bool decodes = problem_.compressed && into.node.level == Butterfly::kRank;
    const int replica = into.replica % butterfly_.replicasOf(from);
    for (const Share& share : into.shares) {
      butterfly_.forEachHolder(from, replica, share.units, [&](int holder, Slice part) {
        const Region to = partOf(*share.result, part);
        const Region at =
            holder == rank_
                ? partOf(*own.find(part)->result, part)
                : schedule_.receive(holder,
                                    decodes ? schedule_.allocate(Form::compressed, to.piece) : to);
        if (at != to) {
          schedule_.rounds.back().operations.push_back({{at}, to, decodes});
        }
      });
    }
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  // Reorders the round's sends so that each child starts with a different peer, and no link gets
  // all its messages at once.
  void spreadSends(const std::vector<Node>& children, const Node& own) {
    if (own.level < Butterfly::kHost || schedule_.rounds.empty() ||
        std::exchange(spreadRounds_, schedule_.rounds.size()) == schedule_.rounds.size()) {
      return;
    }
    std::vector<Transfer>& sends = schedule_.rounds.back().sends;
    std::ranges::stable_sort(sends, {}, [&](const Transfer& send) {
      return butterfly_.topology().positionOf(send.peer);
    });
    std::vector<std::vector<Transfer>::iterator> starts;
    for (auto send = sends.begin(); send != sends.end(); ++send) {
      if (starts.empty() || send->peer != starts.back()->peer) {
        starts.push_back(send);
      }
    }
    // A handler may send only to every `stride`-th host. Then `stride` neighbouring hosts have
    // different peers, and can start at the same position in their lists.
    const Topology& topology = butterfly_.topology();
    int stride = own.level == Butterfly::kHost ? topology.hostCount() : 1;
    for (size_t index = 1; index < starts.size(); ++index) {
      stride = std::clamp(
          topology.hostOf(starts[index]->peer) - topology.hostOf(starts[index - 1]->peer), 1,
          stride);
    }
    auto skipped =
        static_cast<size_t>((std::ranges::find(children, own) - children.begin()) / stride);
    // At the top of an allgather, the hosts that have the same peers lie in several separate
    // ranges. Multiples of the golden ratio spread the starting points of any such set evenly.
    if (pattern_.gathers() && own.level > Butterfly::kHost && own == path_.end()[-2].node) {
      constexpr uint32_t kGoldenRatio = 0x9e3779b9;
      const uint32_t fraction = static_cast<uint32_t>(topology.hostOf(rank_)) * kGoldenRatio;
      skipped = (uint64_t{fraction} * starts.size()) >> 32;
    }
    if (!starts.empty()) {
      std::ranges::rotate(sends, starts[skipped % starts.size()]);
    }
  }

  Schedule& schedule_;
  const Problem& problem_;
  const Pattern& pattern_;
  Butterfly& butterfly_;
  int rank_;
  bool keepsOrder_;
  std::vector<Tier> path_;  // From this rank alone to the top.
  Tier blocks_;
  size_t spreadRounds_ = 0;
};

}  // namespace

void throughButterfly(Schedule& schedule, const Problem& problem, Butterfly& butterfly, int rank) {
  Builder(schedule, problem, butterfly, rank).build();
}

}  // namespace allfold::detail
