// What the preload keeps for one MPI communicator, from its creation until it is freed. The main
// part is the "team", an allfold::Communicator of the same ranks.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <optional>
#include <vector>

#include "comm/adapter.h"
#include "comm/new_team.h"
#include "preload/pending_calls.h"
#include "preload/reduction_call.h"
#include "progress/failure.h"
#include "run/host_level.h"

namespace allfold::preload {

using detail::HostHandshake;

/// Needs no lock: MPI lets one thread at a time make collective calls on a communicator.
class CommState {
 public:
  /// Makes the state of a failed set-up. Every call that allfold would take fails with `error`.
  explicit CommState(const Error& error) : error_(error) {}

  CommState(MPI_Comm comm, Communicator team) { take(comm, std::move(team)); }

  /// Starts to duplicate `original`, for MPI_Comm_idup. It does not wait for the other ranks.
  explicit CommState(CommState& original);

  CommState(const CommState&) = delete;
  CommState& operator=(const CommState&) = delete;
  ~CommState();

  /// Stands in for any state that could not be allocated. All threads share it.
  static CommState& outOfMemory();

  /// Completes the state of a duplicate from MPI_Comm_idup, and does nothing for other states. The
  /// wait is safe: once the program may use the duplicate, every rank has begun to make it.
  void finishDuplication(MPI_Comm comm) noexcept;

  const std::optional<Error>& error() const { return error_; }

  // The functions below may be used only if error() is empty.

  const ProgramComm& comm() const { return comm_; }
  Communicator& team() { return *team_; }  // NOLINT(bugprone-unchecked-optional-access)

  /// Null if the ranks are on several hosts.
  detail::HostLevel* onlyHost() const { return onlyHost_; }

  bool ranksShareALink() const { return ranksShareALink_; }
  bool hasFailed() const { return failure_->hasFailed(); }

  /// The calls of MPI_Iallreduce. Only for a communicator whose ranks are all on one host.
  PendingCalls& pendingCalls();

  /// The request of the last nonblocking call, while that request exists.
  std::weak_ptr<OwnRequest>& lastRequest() { return lastRequest_; }

  /// Finishes the pending nonblocking calls. A blocking call must do this first.
  void drain() {
    if (hasPending_) [[unlikely]] {
      pending_->drain();
      hasPending_ = false;
    }
  }

  /// Translates a blocking reduction into allfold's arguments, which the caller may adjust and then
  /// pass to run().
  detail::Arguments& translate(const ReductionCall& call, const Reduction& reduction) {
    arguments_.collective = call.call.row().collective;
    arguments_.in = call.in;
    arguments_.out = call.out;
    arguments_.count = static_cast<size_t>(call.call.send.count);
    arguments_.reduction = reduction;
    arguments_.root = call.call.root;
    arguments_.counts = call.call.row().varies && call.valid ? listCounts(call) : nullptr;
    arguments_.localError = call.valid ? nullptr : kRefusal;
    arguments_.waiting = detail::Waiting::forAll;
    return arguments_;
  }

  /// Collective. Returns false on every rank, with nothing written, if any rank has a bad argument
  /// or declines the call by setting `localError`.
  bool run(const detail::Arguments& arguments) {
    try {
      detail::Adapter::run(team(), arguments);
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalidArgument) {
        throw;
      }
      return false;
    }
  }

  /// As run(), but also returns false if the ranks' arguments mismatch, since MPI may allow the
  /// difference.
  bool runUnlessRanksDiffer(const detail::Arguments& arguments);

  static constexpr const char* kRefusal = "the call is MPI's to serve or refuse";

  /// Runs `step`, and fails the communicator if it throws, because this rank is then out of step
  /// with the others.
  template <typename Step>
  auto orFail(Step step) {
    failure_->throwIfFailed();
    std::optional<Error> error;
    try {
      return step();
    } catch (...) {
      error = detail::currentError(comm_.rank);
    }
    detail::Adapter::fail(team(), *error);
  }

  /// Lets MPI make progress on the program's messages, which the other ranks may be waiting for.
  void moveMessages() const;

  /// Aborts the team if the MPI communicator has been revoked. A program's thread calls this on
  /// behalf of the queue's thread, which cannot call MPI.
  void abortIfRevoked();

  /// Working memory for the current call. lists() has four arrays with an element for each rank,
  /// and scratch() has any size.
  std::span<size_t> lists();
  detail::Scratch& scratch() { return scratch_; }

 private:
  /// The exchange of the ranks' Cards that MPI_Comm_idup has started.
  struct Duplication {
    explicit Duplication(CommState& original);

    detail::NewTeam team;
    std::vector<detail::Card> cards;
    std::vector<MPI_Request> requests;
    int rank;
  };

  void take(MPI_Comm comm, Communicator team) noexcept;
  const detail::Counts* listCounts(const ReductionCall& call);

  // The current call's arguments. They are reused, because initialising new ones would add a tenth
  // to a small call's time.
  detail::Arguments arguments_{};
  detail::Counts counts_;  // What arguments_.counts points to, if it is set.
  std::optional<Error> error_;
  std::optional<Communicator> team_;
  ProgramComm comm_;
  detail::HostLevel* onlyHost_ = nullptr;
  std::shared_ptr<const detail::FailureState> failure_;
  bool hasPending_ = false;
  bool ranksShareALink_ = false;
  std::shared_ptr<PendingCalls> pending_;
  std::weak_ptr<OwnRequest> lastRequest_;
  std::unique_ptr<Duplication> duplication_;
  std::vector<size_t> lists_;
  detail::Scratch scratch_;
};

}  // namespace allfold::preload
