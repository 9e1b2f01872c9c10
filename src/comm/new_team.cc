#include "comm/new_team.h"

#include "comm/adapter.h"
#include "comm/state.h"

namespace allfold::detail {

NewTeam::NewTeam(std::shared_ptr<const Roster> roster, std::chrono::milliseconds timeout)
    : roster_(std::move(roster)),
      timeout_(timeout),
      mailbox_(roster_->arena),
      card_{roster_->id, roster_->network->rank(), roster_->network->openChannel(), 0, 0} {
  mailbox_.describe(card_);
}

NewTeam::NewTeam(Communicator& relative)
    : NewTeam(Adapter::rosterOf(relative), Adapter::engineOf(relative).policy().timeout) {
  relative_ = Adapter::engineOf(relative).map();
}

NewTeam::~NewTeam() {
  if (ownsChannel_) {
    roster_->network->closeChannel(card_.channel);
  }
}

void NewTeam::cancel() noexcept {
  mailbox_.cancel();
}

Communicator NewTeam::join(std::span<const Card> cards, int rank) try {
  ownsChannel_ = false;  // If join() fails, the channel stays open, since late messages may come.
  auto map = relative_ && relative_->describes(cards)
                 ? relative_
                 : std::make_shared<RankMap>(roster_, cards, rank);
  if (map->members().size() > 1) {
    mailbox_.join(cards, map->members());
  } else {
    mailbox_.cancel();
  }
  auto network = roster_->network->makeTransport(cards, rank, map->topology.hostCount() > 1);
  return Adapter::assemble(std::move(map), std::move(mailbox_), std::move(network), timeout_);
} catch (...) {
  mailbox_.blame(rank);
  roster_->network->reportFailure(cards, rank);
  throw;
}

}  // namespace allfold::detail
