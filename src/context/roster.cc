#include "context/roster.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "context/cores.h"
#include "context/rendezvous.h"
#include "shm/descriptor_socket.h"

namespace allfold::detail {
namespace {

/// Gives the ranks of each host an arena: one that they all have open already, or else a new one
/// that the host's first rank creates. A rank that cannot share memory becomes a host of its own.
class Attachment {
 public:
  explicit Attachment(Roster& roster) : roster_(roster), network_(*roster.network) {
    if (roster.settings.sharedMemory) {
      attempt([&] { socket_.emplace(); });
      known_ = roster.context->largestArena();
    }
  }

  void describe(Hello& hello) const {
    if (socket_) {
      hello.offerMemory(roster_.settings, socket_->address());
    }
    if (known_) {
      hello.arena = known_->id();
      hello.arenaPlaces = static_cast<uint16_t>(known_->file().places());
    }
  }

  /// Collective.
  void attach(const std::vector<Hello>& hellos) {
    std::vector<int>& leaders = roster_.hostLabels = proposeLeaders(hellos);
    if (std::ranges::all_of(leaders, [rank = 0](int leader) mutable { return leader == rank++; })) {
      return;
    }
    for (size_t other = 0; other < leaders.size(); ++other) {
      if (leaders[other] == leaders[rank()]) {
        members_.push_back(other);
      }
    }
    const bool reuses = known_ && std::ranges::all_of(members_, [&](size_t member) {
                          return hellos[member].arena == known_->id() &&
                                 hellos[member].arenaPlaces >= members_.size();
                        });
    if (members_.size() > 1 && !reuses) {
      attempt([&] { offerFile(hellos); });
    }
    // This allgather is also a barrier: after it, the host's first rank has sent the file.
    roster_.ownProcess = ProcessHandle::make(roster_.settings.singleCopy);
    roster_.processes = gatherFromAll(network_, roster_.policy, *roster_.ownProcess);
    Outcome own{};
    if (members_.size() > 1) {
      attempt([&] { own = join(reuses ? known_ : openFile(hellos[members_.front()])); });
    }
    conclude(gatherFromAll(network_, roster_.policy, own));
  }

  /// Why this rank shares no memory, if it tried.
  const std::string& obstacle() const { return obstacle_; }

 private:
  struct Outcome {
    bool attached;
    bool readsPeers;
    CorePlace core;
  };

  size_t rank() const { return static_cast<size_t>(network_.rank()); }
  size_t index() const {
    return static_cast<size_t>(std::ranges::find(members_, rank()) - members_.begin());
  }

  template <typename Step>
  void attempt(Step step) {
    try {
      if (obstacle_.empty()) {
        step();
      }
    } catch (const Error& error) {
      obstacle_ = reasonOf(error);
    }
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): a rank without a socket has no other members.
  void offerFile(const std::vector<Hello>& hellos) {
    const Hello& leader = hellos[members_.front()];
    if (index() != 0) {
      socket_->listenOnlyTo(leader.socket);
      return;
    }
    file_ = Arena::createFile(members_.size());
    for (const size_t member : std::span(members_).subspan(1)) {
      socket_->send(hellos[member].socket, leader.token, file_);
    }
  }

  std::shared_ptr<Arena> openFile(const Hello& leader) {
    return roster_.context->openArena(
        leader.token, index() == 0 ? std::move(file_) : socket_->receive(leader.token),
        members_.size(), index(), leader.hasFastStringStores);
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  Outcome join(std::shared_ptr<Arena> arena) {
    MailboxLease(arena).cancel();  // Throws unless this rank can map and commit the memory.
    roster_.arena = std::move(arena);
    const std::vector<ProcessHandle>& processes = roster_.processes;
    const auto canRead = [&](size_t member) { return processes[member].probe(processes[rank()]); };
    return {true, roster_.settings.singleCopy && std::ranges::all_of(members_, canRead),
            roster_.usesLevels(members_.size()) ? placeOfThisThread(index()) : CorePlace{}};
  }

  void conclude(const std::vector<Outcome>& outcomes) {
    std::vector<int>& leaders = roster_.hostLabels;
    for (size_t other = 0; other < leaders.size(); ++other) {
      roster_.cores.push_back(outcomes[other].core);
      if (!outcomes[other].attached || !outcomes[static_cast<size_t>(leaders[other])].attached) {
        leaders[other] = static_cast<int>(other);
      }
    }
    if (std::ranges::any_of(members_, [&](size_t member) {
          return outcomes[member].attached && !outcomes[member].readsPeers;
        })) {
      roster_.processes.clear();
    }
    if (std::ranges::count(leaders, leaders[rank()]) == 1) {
      roster_.arena.reset();
    }
  }

  Roster& roster_;
  Network& network_;
  std::optional<DescriptorSocket> socket_;
  std::shared_ptr<Arena> known_;
  std::vector<size_t> members_;  // The ranks that expect to share memory with this one.
  Descriptor file_;
  std::string obstacle_;
};

}  // namespace

Roster::Roster(std::shared_ptr<Network> connected, Settings chosen, const ErrorText& refusal)
    : network(std::move(connected)), settings(std::move(chosen)) {
  policy.timeout = settings.timeout.value_or(kDefaultTimeout);
  policy.assist = network->assist();
  Attachment attachment(*this);
  Hello hello = makeHello(settings);
  hello.refusal = refusal;
  attachment.describe(hello);
  const std::vector<Hello> hellos = gatherFromAll(*network, policy, hello);
  checkAgreement(hellos);
  id = static_cast<uint32_t>(hellos.front().token) | 1;
  // checkAgreement() compared only the leading digits, so all ranks adopt rank 0's exact values.
  settings.pinnedLink = hellos.front().pinnedLink;
  // Ranks may differ in the compressions that change no bit. All then use the earliest of none,
  // lossless and automatic that any rank has.
  settings.compression = std::ranges::min(hellos, {}, &Hello::compression).compression;
  const MachineShare share(hellos, gatherCpus(*network, policy, hellos),
                           static_cast<size_t>(network->rank()));
  share.fit(policy);
  threads = settings.threads ? ThreadBudget{*settings.threads} : share.threads();
  attachment.attach(hellos);
  if (settings.log && !attachment.obstacle().empty()) {
    logLine(concat("rank ", network->rank(), " uses no shared memory: ", attachment.obstacle()));
  }
}

// By default, ranks that outnumber the cores use no levels, because each level would cost a wait
// for the kernel's scheduler.
bool Roster::usesLevels(size_t members) const {
  return settings.algorithm == Algorithm::hierarchical
             ? members > 2
             : settings.algorithm != Algorithm::direct && !policy.oversubscribed &&
                   members > HostTree::kMostChildren;
}

}  // namespace allfold::detail
