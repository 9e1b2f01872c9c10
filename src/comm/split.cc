// Communicator::split(). The network makes the new connections, and the rest is a usual set-up.
#include <algorithm>
#include <map>
#include <numeric>

#include "comm/state.h"

namespace allfold {
namespace {

struct Choice {
  int32_t color;
  int32_t key;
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
  std::map<int, int> hosts;  // By color.
  for (int rank = 0; rank < topology.size(); ++rank) {
    const int host = topology.hostOf(rank);
    if (hosts.try_emplace(choices[static_cast<size_t>(rank)].color, host).first->second != host) {
      return true;
    }
  }
  return false;
}

Options optionsFrom(const detail::Settings& settings, std::chrono::milliseconds timeout) {
  return {settings.mode,          settings.algorithm, settings.bcubeBase,
          settings.sharedMemory,  settings.hostId,    timeout,
          settings.glooSyncPairs, settings.log,       settings.compression};
}

}  // namespace

Communicator Communicator::split(int color, int key) {
  drain();
  detail::Engine& engine = state().engine;
  const auto exchange = [&](Kind collective, const void* in, void* out, size_t bytes) {
    if (const auto error = engine.call({collective, in, out, bytes})) {
      throw Error(*error);
    }
  };
  std::optional<Communicator> made;
  engine.guard([&] {
    if (detail::Engine::CommonError error = engine.call({Kind::split})) {
      return error;
    }
    const Choice own{color, key};
    std::vector<Choice> choices(static_cast<size_t>(size()));
    exchange(Kind::allgather, &own, choices.data(), sizeof(own));
    // Otherwise each new communicator would measure, while the others use the same links.
    if (anySpansHosts(choices, engine.router().topology())) {
      engine.router().findLink({.collective = Kind::split});
    }
    const std::vector<int> members = membersWith(choices, color);
    const detail::Subgroup subgroup{
        members, static_cast<int>(std::ranges::find(members, rank()) - members.begin()),
        [&](const void* in, void* out, size_t bytes) { exchange(Kind::alltoall, in, out, bytes); }};
    bool connected = false;
    const auto connect = [&](detail::Settings& settings) {
      settings.pinnedLink = engine.membership().settings.pinnedLink;
      auto network = engine.network().split(subgroup, settings);
      connected = true;
      return network;
    };
    try {
      made =
          Communicator(connect, optionsFrom(engine.membership().settings, engine.policy().timeout));
    } catch (const Error& error) {
      if (!connected || error.rank() == Error::kNoRank) {
        throw;
      }
      const int culprit = members[static_cast<size_t>(error.rank())];
      throw Error(error.code(),
                  detail::concat("split failed at rank ", culprit, "; in the new communicator, ",
                                 detail::reasonOf(error)),
                  culprit);
    }
    return detail::Engine::CommonError();
  });
  return std::move(*made);  // NOLINT(bugprone-unchecked-optional-access): guard() has not thrown.
}

}  // namespace allfold
