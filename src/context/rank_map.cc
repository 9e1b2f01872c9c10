#include "context/rank_map.h"

#include "base/digest.h"

namespace allfold::detail {
namespace {

std::vector<int> ranksOn(std::span<const Card> cards) {
  std::vector<int> ranks(cards.size());
  std::ranges::transform(cards, ranks.begin(), &Card::rank);
  return ranks;
}

template <typename T>
std::vector<T> pick(const std::vector<T>& all, std::span<const int> indices) {
  std::vector<T> picked(indices.size());
  std::ranges::transform(indices, picked.begin(),
                         [&](int index) { return all.at(static_cast<size_t>(index)); });
  return picked;
}

}  // namespace

RankMap::RankMap(std::shared_ptr<const Roster> of, std::span<const Card> cards, int own)
    : roster(std::move(of)),
      ranks(ranksOn(cards)),
      identity(digestOf(std::as_bytes(std::span(ranks)), roster->id)),
      rank(own),
      topology(pick(roster->hostLabels, ranks)),
      planner(std::make_shared<Planner>(topology, roster->settings)),
      programs(topology, own) {
  const std::vector<int> inRoster = pick(ranks, members());
  if (!roster->processes.empty()) {
    processes = pick(roster->processes, inRoster);
  }
  topology.setHostTree(roster->usesLevels(inRoster.size())
                           ? HostTree(pick(roster->cores, inRoster))
                           : HostTree(static_cast<int>(inRoster.size())));
}

}  // namespace allfold::detail
