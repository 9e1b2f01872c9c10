#include "comm/in_process.h"

#include "comm/adapter.h"
#include "context/rank_map.h"

namespace allfold::detail {

std::vector<Communicator> makeRanksInProcess(
    std::span<const int> hostLabels, Link link, const WaitPolicy& policy,
    const std::function<std::unique_ptr<Transport>(int rank)>& makeTransport) {
  // Hosts share arenas, since a process could not have a descriptor for each.
  constexpr int kRanksPerArena = 1024;
  Topology topology(hostLabels);
  checkRankCount(topology.size());
  const auto roster = std::make_shared<Roster>(resolveSettings({}));
  if (roster->settings.compression == Compression::automatic) {
    // Keeps the simulated time independent of the data.
    roster->settings.compression = Compression::none;
  }
  roster->policy = policy;
  roster->link = link;

  std::vector<std::optional<Communicator>> made(hostLabels.size());
  std::vector<Card> cards(hostLabels.size());
  const auto planner = std::make_shared<Planner>(topology, roster->settings);
  std::shared_ptr<Arena> arena;
  int arenaUsers = 0;
  for (int host = 0; host < topology.hostCount(); ++host) {
    const std::span<const int> members = topology.members(host);
    const auto size = static_cast<int>(members.size());
    if (size > 1 && (!arena || arenaUsers > kRanksPerArena)) {
      arena = std::make_shared<Arena>(0, Arena::createFile(1), 1, 0, false);
      arenaUsers = 0;
    }
    arenaUsers += size;
    topology.setHostTree(size > HostTree::kMostChildren
                             ? HostTree(std::vector<CorePlace>(members.size()))
                             : HostTree(size));
    std::vector<MailboxLease> mailboxes;
    for (const int rank : members) {
      mailboxes.emplace_back(size > 1 ? arena : nullptr).describe(cards[static_cast<size_t>(rank)]);
    }
    for (size_t member = 0; member < members.size(); ++member) {
      const int rank = members[member];
      if (size > 1) {
        mailboxes[member].join(cards, members);
      }
      made[static_cast<size_t>(rank)] =
          Adapter::assemble(std::make_shared<RankMap>(roster, topology, rank, planner),
                            std::move(mailboxes[member]), makeTransport(rank), policy.timeout);
    }
  }
  std::vector<Communicator> ranks;
  ranks.reserve(made.size());
  for (std::optional<Communicator>& each : made) {
    ranks.push_back(std::move(*each));  // NOLINT(bugprone-unchecked-optional-access)
  }
  return ranks;
}

}  // namespace allfold::detail
