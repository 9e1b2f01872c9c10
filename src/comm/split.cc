// Communicator::split(). The ranks swap their choices and their cards in one allgather.
#include <algorithm>
#include <map>
#include <numeric>

#include "comm/adapter.h"
#include "comm/new_team.h"
#include "comm/state.h"
#include "context/connections.h"

namespace allfold {
namespace {

struct Choice {
  int32_t color;
  int32_t key;
  detail::Card card;
};

std::vector<int> membersWith(const std::vector<Choice>& choices, int color) {
  std::vector<int> members(choices.size());
  std::iota(members.begin(), members.end(), 0);
  const auto choiceOf = [&](int rank) { return choices[static_cast<size_t>(rank)]; };
  std::erase_if(members, [&](int rank) { return choiceOf(rank).color != color; });
  std::ranges::sort(members, {}, [&](int rank) { return std::pair(choiceOf(rank).key, rank); });
  return members;
}

bool anySpansHosts(const std::vector<Choice>& choices, const detail::Topology& topology) {
  std::map<int, int> hosts;  // By color: the host of its first rank.
  for (int rank = 0; rank < topology.size(); ++rank) {
    const int host = topology.hostOf(rank);
    if (hosts.try_emplace(choices[static_cast<size_t>(rank)].color, host).first->second != host) {
      return true;
    }
  }
  return false;
}

void runOrThrow(detail::Engine& engine, const detail::Arguments& arguments) {
  if (const auto error = engine.call(arguments)) {
    throw Error(*error);
  }
}

/// Connects the first ranks of the hosts of `child`, whose ranks are `members` of `parent`.
void connectHosts(detail::Engine& parent, detail::Engine& child, std::span<const int> members) {
  const int rank = parent.network().rank();
  bool inParent = false;  // Whether an error thrown now numbers its rank as the parent does.
  const auto onParent = [&](auto step) {
    inParent = true;
    step();
    inParent = false;
  };
  const auto allgather = [&](void* all, size_t bytes) {
    const void* own = detail::advanced(all, static_cast<size_t>(rank) * bytes);
    onParent([&] { runOrThrow(parent, {detail::Collective::allgather, own, all, bytes}); });
  };
  detail::WaitPolicy policy = parent.policy();
  policy.check = [&](bool sleeps) {
    onParent([&] {
      parent.policy().check(sleeps);
      parent.network().progress();
    });
  };
  try {
    connectPeers(child.network(), child.router().handshakePeers(), true,
                 {rank, parent.network().size(), allgather, members}, policy);
  } catch (const Error& error) {
    if (inParent || error.rank() == Error::kNoRank) {
      throw;
    }
    const int culprit = members[static_cast<size_t>(error.rank())];
    throw Error(error.code(),
                detail::concat("split failed at rank ", culprit, "; in the new communicator, ",
                               detail::reasonOf(error)),
                culprit);
  }
}

}  // namespace

Communicator Communicator::split(int color, int key) {
  drain();
  detail::Engine& engine = state().engine;
  std::optional<Communicator> made;
  engine.guard([&] {
    if (detail::Engine::CommonError error = engine.call({Kind::split})) {
      return error;
    }
    detail::NewTeam team(*this);
    const Choice own{color, key, team.card()};
    std::vector<Choice> choices(static_cast<size_t>(size()));
    runOrThrow(engine, {Kind::allgather, &own, choices.data(), sizeof(own)});
    const std::vector<int> members = membersWith(choices, color);
    std::vector<detail::Card> cards(members.size());
    std::ranges::transform(members, cards.begin(),
                           [&](int member) { return choices[static_cast<size_t>(member)].card; });
    made = team.join(cards, static_cast<int>(std::ranges::find(members, rank()) - members.begin()));
    // Measure the link now, on the parent. Otherwise each new communicator would measure it while
    // the others load the same links.
    if (anySpansHosts(choices, engine.map()->topology)) {
      engine.router().findLink({.collective = Kind::split});
    }
    if (engine.network().connectsOnDemand()) {
      connectHosts(engine, made->state().engine, members);
    }
    return engine.call({Kind::barrier});  // So that the split fails on all ranks or on none.
  });
  return std::move(*made);  // NOLINT(bugprone-unchecked-optional-access): guard() has not thrown.
}

}  // namespace allfold
