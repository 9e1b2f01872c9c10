// Makes a communicator out of ranks that have been set up. Each takes a mailbox and a channel, they
// tell each other their cards in whatever way the caller has, and each joins on its own.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "context/rank_map.h"

namespace allfold::detail {

class ALLFOLD_API NewTeam {
 public:
  NewTeam(std::shared_ptr<const Roster> roster, std::chrono::milliseconds timeout);

  /// For one whose ranks are all from the same set-up as `relative`. It gets that one's timeout.
  /// Another thread may be in a call of `relative`, and it may end before join().
  explicit NewTeam(Communicator& relative);

  NewTeam(const NewTeam&) = delete;
  NewTeam& operator=(const NewTeam&) = delete;
  ~NewTeam();

  const Card& card() const { return card_; }

  /// Local. `cards` are by rank. If it throws, the others' calls fail.
  Communicator join(std::span<const Card> cards, int rank);

  /// For a communicator that no rank will join.
  void cancel() noexcept;

  /// For a rank that gives up when others may have joined.
  void blame(int rank) noexcept { mailbox_.blame(rank); }

 private:
  std::shared_ptr<const Roster> roster_;
  std::shared_ptr<RankMap> relative_;
  std::chrono::milliseconds timeout_;
  MailboxLease mailbox_;
  Card card_;
  bool ownsChannel_ = true;
};

}  // namespace allfold::detail
