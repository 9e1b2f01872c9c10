// Adapter::create(): a set-up, and the first communicator of its ranks.
#include <allfold/reduce.h>

#include "comm/adapter.h"
#include "comm/new_team.h"
#include "comm/state.h"
#include "context/connections.h"

namespace allfold::detail {
namespace {

// A rank whose settings are bad still takes part, to tell the others.
Settings readSettings(const Options& options, ErrorText& refusal) try {
  Settings settings = resolveSettings(options);
  instructionSet();  // Reads ALLFOLD_ISA.
  return settings;
} catch (const Error& error) {
  if (isOutOfMemory(error)) {
    throw;
  }
  refusal = ErrorText(reasonOf(error));
  return {};
}

/// Keeps what has been made so far, since a rank that fails must tell the others through it.
class SetUp {
 public:
  explicit SetUp(std::shared_ptr<Network> network) : network_(std::move(network)) {}

  Communicator run(Settings settings, const ErrorText& refusal) {
    const auto roster = std::make_shared<const Roster>(network_, std::move(settings), refusal);
    WaitPolicy policy = roster->policy;
    if (std::ranges::count(roster->hostLabels, 0) < network_->size()) {
      network_->prepareForHosts(policy);
    }
    NewTeam& team = team_.emplace(roster);
    Communicator& made =
        made_.emplace(team.join(gatherFromAll(*network_, policy, team.card()), network_->rank()));
    engine_ = &Adapter::engineOf(made);
    if (engine_->network().connectsOnDemand()) {
      policy.check = [&](bool /*sleeps*/) { network_->checkSetUp(); };
      const auto allgather = [&](void* all, size_t bytes) {
        network_->allgather(all, bytes, policy);
      };
      connectPeers(engine_->network(), engine_->router().handshakePeers(), true,
                   {made.rank(), made.size(), allgather}, policy);
    }
    made.barrier();  // Once a rank returns, its caller may close what the set-up ran on.
    return std::move(made);
  }

  Error giveUp(Error error) noexcept {
    if (!team_ &&
        (error.code() == ErrorCode::mismatch || error.code() == ErrorCode::invalidArgument)) {
      awaitOthers();
      return error;
    }
    if (engine_ != nullptr) {
      error = engine_->giveUp(error);
    }
    const int culprit = error.rank() != Error::kNoRank ? error.rank() : network_->rank();
    if (team_) {
      team_->blame(culprit);
    }
    network_->abandonSetUp(culprit);
    return error;
  }

 private:
  // All ranks find the same fault in the settings. A slow one must not see this rank leave first,
  // and report that instead.
  void awaitOthers() noexcept try {
    gatherFromAll(*network_, {.timeout = std::chrono::seconds(10), .assist = network_->assist()},
                  0);
  } catch (const std::exception&) {
    network_->abandonSetUp(network_->rank());
  }

  std::shared_ptr<Network> network_;
  std::optional<NewTeam> team_;
  std::optional<Communicator> made_;
  Engine* engine_ = nullptr;  // Of made_.
};

}  // namespace

Communicator Adapter::create(const Connector& connect, const Options& options) try {
  ErrorText refusal;
  Settings settings = readSettings(options, refusal);
  const std::shared_ptr<Network> network = connect(settings);
  checkRankCount(network->size());
  SetUp setUp(network);
  std::optional<Error> error;
  try {
    Communicator made = setUp.run(std::move(settings), refusal);
    network->endSetUp();
    return made;
  } catch (...) {
    error = currentError(network->rank());
  }
  throw setUp.giveUp(*error);  // Outside the catch block, since it may run fibers.
} catch (...) {
  throw currentError();
}

}  // namespace allfold::detail
