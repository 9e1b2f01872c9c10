#include "sim/textbook.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "sim/network.h"

namespace bench::sim {
namespace {

/// A player is a rank that takes part in an algorithm. Players are numbered from the root on, and
/// peers are given by those numbers. In one step, a player starts its sends, and then waits for its
/// receives.
struct Step {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
};

struct Phase {
  int steps;
  std::function<void(int player, int step, Step&)> fill;
  double leastTime = 0;  // A lower bound, set only for phases that are slow to simulate.
};

struct Algorithm {
  std::string name;
  const std::vector<int>* ranks;  // The rank of each player. The root is the first.
  std::vector<Phase> phases;

  double leastTime() const {
    double time = 0;
    for (const Phase& phase : phases) {
      time += phase.leastTime;
    }
    return time;
  }
};

/// Runs a phase backwards. That turns a gather into a scatter, a reduce into a broadcast, and a
/// reduce-scatter into an allgather.
Phase reversed(const Phase& phase) {
  return {phase.steps,
          [phase](int player, int step, Step& out) {
            phase.fill(player, phase.steps - 1 - step, out);
            std::swap(out.sends, out.receives);
          },
          phase.leastTime};
}

/// Builds the algorithms for one set of players: all ranks, or one leader for each host. Each
/// player owns a part of the data, in proportion to the number of ranks that it stands for.
class Textbook {
 public:
  Textbook(const Cluster& cluster, const Workload& workload, bool leaders)
      : cluster_(cluster),
        collective_(workload.collective),
        bytes_(workload.bytes()),
        suffix_(leaders ? " of leaders" : "") {
    const std::vector<int> hosts = cluster.hostsOfRanks();
    for (size_t turn = 0; turn < hosts.size(); ++turn) {
      const size_t rank = (static_cast<size_t>(workload.root) + turn) % hosts.size();
      const int host = hosts[rank];
      if (!leaders || ranks_.empty() ||
          (host != hosts[static_cast<size_t>(ranks_.back())] &&
           host != hosts[static_cast<size_t>(ranks_.front())])) {
        ranks_.push_back(static_cast<int>(rank));
        ranksBefore_.push_back(
            ranksBefore_.back() +
            static_cast<size_t>(leaders ? cluster.hosts[static_cast<size_t>(host)] : 1));
      }
    }
    size_ = static_cast<int>(ranks_.size());
    power_ = static_cast<int>(std::bit_floor(ranks_.size()));
  }

  void addTo(std::vector<Algorithm>& all) const {
    const auto add = [&](const std::string& name, std::vector<Phase> phases) {
      if (collective_ == Collective::allgather || collective_ == Collective::broadcast ||
          collective_ == Collective::scatter) {
        std::ranges::reverse(phases);
        std::ranges::transform(phases, phases.begin(), reversed);
      }
      all.push_back({name + suffix_, &ranks_, std::move(phases)});
    };
    switch (collective_) {
      case Collective::allreduce:
        add("ring", {ring(), reversed(ring())});
        add("recursive doubling", {pairs(false), butterfly(false), reversed(pairs(false))});
        add("Rabenseifner",
            {pairs(false), butterfly(true), reversed(butterfly(true)), reversed(pairs(false))});
        add("Bruck", {bruck(), reversed(bruck())});
        forEachTree(
            [&](const std::string& name, const Phase& tree) { add(name, {tree, reversed(tree)}); });
        break;
      case Collective::reduceScatter:
      case Collective::allgather:
        add("ring", {ring()});
        add("recursive doubling", {pairs(false), butterfly(true), reversed(pairs(true))});
        add("Bruck", {bruck()});
        add("binomial", {binomial(false), reversed(binomial(true))});
        break;
      case Collective::reduce:
      case Collective::broadcast:
        add("ring", {ring(), binomial(true)});
        add("Rabenseifner", {pairs(false), butterfly(true), gatherOfPower()});
        add("Bruck", {bruck(), binomial(true)});
        forEachTree([&](const std::string& name, const Phase& tree) { add(name, {tree}); });
        break;
      case Collective::gather:
      case Collective::scatter:
        add("linear", {linear()});
        add("binomial", {binomial(true)});
        break;
      case Collective::alltoall:
        add("pairwise", {pairwise()});
        add("Bruck", {bruckAlltoall()});
        break;
      case Collective::barrier:
        add("Bruck", {bruck()});
    }
  }

 private:
  int wrapped(int player) const { return (player + 2 * size_) % size_; }
  int levels() const { return allfold::log2ceil(size_); }

  /// The total size of the parts of `count` players, from `first` on and wrapping round.
  size_t bytesOf(int first, int count) const {
    const auto upTo = [&](int player) {
      const size_t all = ranksBefore_.back();
      return bytes_ *
             (static_cast<size_t>(player / size_) * all +
              ranksBefore_[static_cast<size_t>(player % size_)]) /
             all;
    };
    return upTo(wrapped(first) + count) - upTo(wrapped(first));
  }

  /// A lower bound on the time of a pipeline with messages of `bytes`: one message makes `hops`
  /// hops, and `count` more follow it on the same link.
  double leastTimeOf(double hops, double count, size_t bytes) const {
    const double wire = static_cast<double>(bytes) * cluster_.byteTime;
    return hops * (cluster_.hop() + wire) + count * std::max(wire, cluster_.overhead);
  }
  double hostCount() const { return static_cast<double>(cluster_.hosts.size()); }

  // A reduce-scatter.
  Phase ring() const {
    return {size_ - 1,
            [this](int player, int step, Step& out) {
              out.sends.push_back({wrapped(player + 1), bytesOf(player - step - 1, 1)});
              out.receives.push_back({wrapped(player - 1), bytesOf(player - step - 2, 1)});
            },
            leastTimeOf(hostCount() - 1, 0, bytes_ / ranksBefore_.back())};
  }

  // Bruck's reduce-scatter, with the farthest partner first.
  Phase bruck() const {
    return {levels(), [this](int player, int step, Step& out) {
              const int distance = 1 << (levels() - 1 - step);
              const int parts = std::min(distance, size_ - distance);
              out.sends.push_back({wrapped(player + distance), bytesOf(player + distance, parts)});
              out.receives.push_back({wrapped(player - distance), bytesOf(player, parts)});
            }};
  }

  // The first players fold in pairs, until a power of two is left.
  Phase pairs(bool onlyOwnPart) const {
    return {1, [=, this](int player, int /*step*/, Step& out) {
              if (player < 2 * (size_ - power_)) {
                (player % 2 == 1 ? out.sends : out.receives)
                    .push_back({player ^ 1, onlyOwnPart ? bytesOf(player | 1, 1) : bytes_});
              }
            }};
  }

  /// A phase among the power of two of players that pairs() leaves. `fill` gets the player's place
  /// among them, the step's number, the Step to fill, and a function from places to players.
  template <typename Fill>
  Phase amongPower(Fill fill) const {
    const int folded = size_ - power_;
    return {allfold::log2ceil(power_), [=](int player, int step, Step& out) {
              if (player >= 2 * folded || player % 2 == 0) {
                fill(player < 2 * folded ? player / 2 : player - folded, step, out,
                     [=](int place) { return place < folded ? 2 * place : place + folded; });
              }
            }};
  }

  Phase butterfly(bool halves) const {
    return amongPower([=, this](int place, int step, Step& out, auto playerAt) {
      const Transfer transfer{playerAt(place ^ 1 << step), halves ? bytes_ >> (step + 1) : bytes_};
      out.sends.push_back(transfer);
      out.receives.push_back(transfer);
    });
  }

  Phase gatherOfPower() const {
    return amongPower([this](int place, int step, Step& out, auto playerAt) {
      if (const int distance = power_ >> (step + 1); place < 2 * distance) {
        (place < distance ? out.receives : out.sends)
            .push_back({playerAt(place ^ distance), bytes_ / static_cast<size_t>(2 * distance)});
      }
    });
  }

  // A reduce, or a gather.
  Phase binomial(bool gathers) const {
    return {
        levels(), [=, this](int player, int step, Step& out) {
          const int distance = 1 << step;
          if (const int child = player | distance; player % distance == 0 && child < size_) {
            (player == child ? out.sends : out.receives)
                .push_back({player ^ distance,
                            gathers ? bytesOf(child, std::min(distance, size_ - child)) : bytes_});
          }
        }};
  }

  // A reduce.
  Phase pipelined(int fanIn, size_t segments) const {
    const size_t bytes = bytes_ / segments;
    const double depth = fanIn == 1 ? hostCount() - 1 : std::floor(std::log2(hostCount()));
    const double load = std::min<double>(fanIn, hostCount() - 1);
    return {
        static_cast<int>(segments) + 1,
        [=, this](int player, int step, Step& out) {
          if (step > 0 && player > 0) {
            out.sends.push_back({(player - 1) / fanIn, bytes});
          }
          for (int child = player * fanIn + 1;
               std::cmp_less(step, segments) && child <= std::min((player + 1) * fanIn, size_ - 1);
               ++child) {
            out.receives.push_back({child, bytes});
          }
        },
        leastTimeOf(suffix_.empty() && std::cmp_greater(size_, cluster_.hosts.size()) && fanIn > 1
                        ? 1
                        : depth,
                    load * static_cast<double>(segments - 1), bytes)};
  }

  template <typename Visit>
  void forEachTree(Visit visit) const {
    constexpr size_t kLeastSegment = 512;
    constexpr size_t kMostSegments = 8192;
    visit("binomial", binomial(false));
    for (size_t segments = 1;
         segments <= std::clamp<size_t>(bytes_ / kLeastSegment, 1, kMostSegments); segments *= 2) {
      visit(fmt::format("chain in {} segments", segments), pipelined(1, segments));
      visit(fmt::format("binary tree in {} segments", segments), pipelined(2, segments));
    }
  }

  // A gather.
  Phase linear() const {
    return {1, [this](int player, int /*step*/, Step& out) {
              for (int other = 1; player == 0 && other < size_; ++other) {
                out.receives.push_back({other, bytesOf(other, 1)});
              }
              if (player > 0) {
                out.sends.push_back({0, bytesOf(player, 1)});
              }
            }};
  }

  size_t ranksOf(int player) const {
    return ranksBefore_[static_cast<size_t>(player) + 1] -
           ranksBefore_[static_cast<size_t>(player)];
  }

  Phase pairwise() const {
    return {1, [this](int player, int /*step*/, Step& out) {
              for (int distance = 1; distance < size_; ++distance) {
                const int to = wrapped(player + distance);
                out.sends.push_back({to, ranksOf(player) * bytesOf(to, 1)});
                out.receives.push_back({wrapped(player - distance), SIZE_MAX});
              }
            }};
  }

  Phase bruckAlltoall() const {
    return {levels(), [this](int player, int step, Step& out) {
              const int distance = 1 << step;
              const int parts = size_ / (2 * distance) * distance +
                                std::max(size_ % (2 * distance) - distance, 0);
              out.sends.push_back(
                  {wrapped(player + distance), ranksOf(player) * bytesOf(player, parts)});
              out.receives.push_back({wrapped(player - distance), SIZE_MAX});
            }};
  }

  const Cluster& cluster_;
  Collective collective_;
  size_t bytes_;
  std::string suffix_;
  std::vector<int> ranks_;
  // For each player, how many ranks the earlier players stand for.
  std::vector<size_t> ranksBefore_{0};
  int size_;
  int power_;  // The greatest power of two that is at most `size_`.
};

double simulate(const Cluster& cluster, const Algorithm& algorithm) {
  struct Player {
    int number = -1;
    size_t phase = 0;
    int step = 0;
    std::optional<Batch> batch;
  };
  const std::vector<int>& ranks = *algorithm.ranks;
  std::vector<Player> players(static_cast<size_t>(cluster.ranks()));
  for (size_t number = 0; number < ranks.size(); ++number) {
    players[static_cast<size_t>(ranks[number])].number = static_cast<int>(number);
  }
  Network network(cluster);
  network.run([&](int rank) {
    auto& [number, phase, step, batch] = players[static_cast<size_t>(rank)];
    while (number >= 0 && (!batch || network.complete(rank, *batch))) {
      batch.reset();
      for (; phase < algorithm.phases.size() && step == algorithm.phases[phase].steps; ++phase) {
        step = 0;
      }
      if (phase == algorithm.phases.size() || network.mustSleep(rank)) {
        return;
      }
      Step next;
      algorithm.phases[phase].fill(number, step++, next);
      for (std::vector<Transfer>* transfers : {&next.sends, &next.receives}) {
        for (Transfer& transfer : *transfers) {
          transfer.peer = ranks[static_cast<size_t>(transfer.peer)];
        }
      }
      network.send(rank, next.sends);
      batch = {std::move(next.receives)};
    }
  });
  if (std::ranges::any_of(players, [](const Player& player) { return player.batch.has_value(); })) {
    throw std::logic_error(algorithm.name + " waits for a message that nobody sends");
  }
  return network.finishTime();
}

std::vector<Timed> timeTextbooks(const Cluster& cluster, const Workload& workload, bool skips) {
  const Textbook overRanks(cluster, workload, false);
  const Textbook overLeaders(cluster, workload, true);
  std::vector<Algorithm> algorithms;
  if (std::cmp_greater(cluster.ranks(), cluster.hosts.size())) {
    overLeaders.addTo(algorithms);
  }
  overRanks.addTo(algorithms);
  std::ranges::stable_sort(algorithms, {}, &Algorithm::leastTime);
  std::vector<Timed> all;
  double best = HUGE_VAL;
  for (const Algorithm& algorithm : algorithms) {
    if (!skips || algorithm.leastTime() < best) {
      all.push_back({algorithm.name, simulate(cluster, algorithm)});
      best = std::min(best, all.back().time);
    }
  }
  return all;
}

}  // namespace

std::vector<Timed> timeAllTextbooks(const Cluster& cluster, const Workload& workload) {
  return timeTextbooks(cluster, workload, false);
}

Timed timeBestTextbook(const Cluster& cluster, const Workload& workload) {
  return std::ranges::min(timeTextbooks(cluster, workload, true), {}, &Timed::time);
}

double lowerBound(const Cluster& cluster, const Workload& workload) {
  const auto hosts = static_cast<double>(cluster.hosts.size());
  const double ranks = cluster.ranks();
  const auto beyond = [&](int members) { return 1 - members / ranks; };
  double buffers = 1;
  switch (workload.collective) {
    case Collective::allreduce:
      buffers = 2 * (hosts - 1) / hosts;
      break;
    case Collective::reduceScatter:
    case Collective::allgather:
      buffers = beyond(std::ranges::min(cluster.hosts));
      break;
    case Collective::gather:
    case Collective::scatter:
      buffers = beyond(cluster.hosts[static_cast<size_t>(
          cluster.hostsOfRanks()[static_cast<size_t>(workload.root)])]);
      break;
    case Collective::alltoall:
      buffers = std::ranges::max(cluster.hosts) * beyond(std::ranges::max(cluster.hosts));
      break;
    default:
      break;
  }
  return hosts == 1
             ? 0
             : cluster.hop() + buffers * static_cast<double>(workload.bytes()) * cluster.byteTime;
}

}  // namespace bench::sim
