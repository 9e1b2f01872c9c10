// Adapter::create() runs a set-up and makes its first communicator. Adapter::derive() makes a
// further one, for ranks that have no parent communicator on which to exchange their cards.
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
    if (std::ranges::count(roster->hostLabels, 0) < network_->size()) {
      network_->prepareForHosts(roster->policy);
    }
    const Card own = team_.emplace(roster, roster->policy.timeout).card();
    return join(gatherFromAll(*network_, roster->policy, own), roster->policy);
  }

  std::optional<Communicator> derive(const std::shared_ptr<const Roster>& roster,
                                     std::chrono::milliseconds timeout) {
    const WaitPolicy policy{.timeout = timeout};
    const Card own = roster ? team_.emplace(roster, timeout).card() : Card{};
    const std::vector<Card> cards = gatherFromAll(*network_, policy, own);
    if (roster &&
        std::cmp_equal(std::ranges::count(cards, own.roster, &Card::roster), cards.size())) {
      return join(cards, policy);
    }
    if (team_) {
      team_->cancel();
    }
    return std::nullopt;
  }

  /// Runs `step`, which calls run() or derive(), and tells the other ranks if it fails.
  template <typename Step>
  auto attempt(Step step) {
    std::optional<Error> error;
    try {
      auto made = step();
      network_->endSetUp();
      return made;
    } catch (...) {
      error = currentError(network_->rank());
    }
    throw giveUp(*error);  // Outside the catch block, since waiting may switch fibers.
  }

 private:
  Communicator join(std::span<const Card> cards, WaitPolicy policy) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): this rank's card came from team_.
    Communicator& made = made_.emplace(team_->join(cards, network_->rank()));
    engine_ = &Adapter::engineOf(made);
    if (engine_->network().connectsOnDemand()) {
      policy.check = [&](bool /*sleeps*/) { network_->checkSetUp(); };
      const auto allgather = [&](void* all, size_t bytes) {
        network_->allgather(all, bytes, policy);
      };
      connectPeers(engine_->network(), engine_->router().handshakePeers(), true,
                   {made.rank(), made.size(), allgather}, policy);
    }
    // No rank may return before all are done, since its caller may close the set-up's network.
    made.barrier();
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

  // All ranks find the same fault in the settings. This barrier keeps a slow rank from seeing this
  // one leave first, and reporting a lost connection instead.
  void awaitOthers() noexcept try {
    gatherFromAll(*network_, {.timeout = std::chrono::seconds(10), .assist = network_->assist()},
                  0);
  } catch (const std::exception&) {
    network_->abandonSetUp(network_->rank());
  }

  std::shared_ptr<Network> network_;
  std::optional<NewTeam> team_;
  std::optional<Communicator> made_;
  Engine* engine_ = nullptr;  // The engine of made_.
};

}  // namespace

Communicator Adapter::create(const Connector& connect, const Options& options) try {
  ErrorText refusal;
  Settings settings = readSettings(options, refusal);
  const std::shared_ptr<Network> network = connect(settings);
  checkRankCount(network->size());
  SetUp setUp(network);
  return setUp.attempt([&] { return setUp.run(std::move(settings), refusal); });
} catch (...) {
  throw currentError();
}

std::optional<Communicator> Adapter::derive(const std::shared_ptr<const Roster>& roster,
                                            std::shared_ptr<Network> meeting,
                                            std::chrono::milliseconds timeout) {
  SetUp setUp(std::move(meeting));
  return setUp.attempt([&] { return setUp.derive(roster, timeout); });
}

}  // namespace allfold::detail
