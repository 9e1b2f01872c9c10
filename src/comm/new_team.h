// Makes a communicator out of ranks that have been through a set-up. Each rank constructs a
// NewTeam, which takes a mailbox and a channel. The caller exchanges the cards by any means, and
// each rank then calls join() without communicating.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "context/rank_map.h"

namespace allfold::detail {

class ALLFOLD_API NewTeam {
 public:
  NewTeam(std::shared_ptr<const Roster> roster, std::chrono::milliseconds timeout);

  /// Uses the roster and the timeout of `relative`, whose set-up must include all the new ranks.
  /// Another thread may be in a call on `relative`, and `relative` may be destroyed before join().
  explicit NewTeam(Communicator& relative);

  NewTeam(const NewTeam&) = delete;
  NewTeam& operator=(const NewTeam&) = delete;
  ~NewTeam();

  const Card& card() const { return card_; }

  /// Builds the communicator locally, from `cards` in rank order. If it throws, the other ranks'
  /// calls on the new communicator fail.
  Communicator join(std::span<const Card> cards, int rank);

  /// Releases the mailbox at once. Use it only if no rank will call join().
  void cancel() noexcept;

  /// Records that `rank` is at fault, for ranks on this host that may have joined already.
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
