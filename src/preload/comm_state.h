// What the preload keeps for one MPI communicator: an allfold::Communicator of the same ranks, from
// the call that makes the one to the call that frees it.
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
  /// Every call that allfold would take gets `error` instead.
  explicit CommState(const Error& error) : error_(error) {}

  CommState(MPI_Comm comm, Communicator team) { take(comm, std::move(team)); }

  /// For MPI_Comm_idup of `original`, which must not wait for the other ranks.
  explicit CommState(CommState& original);

  CommState(const CommState&) = delete;
  CommState& operator=(const CommState&) = delete;
  ~CommState();

  /// Stands in for one that could not be allocated. Threads share it.
  static CommState& outOfMemory();

  /// Once the program may use the duplicate, every rank has begun to make it. Otherwise it does
  /// nothing.
  void finishDuplication(MPI_Comm comm) noexcept;

  const std::optional<Error>& error() const { return error_; }

  // The rest is for a state without that error.

  const ProgramComm& comm() const { return comm_; }
  Communicator& team() { return *team_; }  // NOLINT(bugprone-unchecked-optional-access)

  /// Null if the ranks are on several hosts.
  detail::HostLevel* onlyHost() const { return onlyHost_; }

  bool ranksShareALink() const { return ranksShareALink_; }
  bool hasFailed() const { return failure_->hasFailed(); }

  /// On one host.
  PendingCalls& pendingCalls();

  /// The last nonblocking call, if its request lasts.
  std::weak_ptr<OwnRequest>& lastRequest() { return lastRequest_; }

  /// Comes first in a blocking call.
  void drain() {
    if (hasPending_) [[unlikely]] {
      pending_->drain();
      hasPending_ = false;
    }
  }

  /// The arguments of a blocking reduction, for the caller to change and to run().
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

  /// Collective. False on every rank, with nothing written, if any refuses or has a bad argument.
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

  /// The same, and also false if the ranks differ in a way that MPI may allow.
  bool runUnlessRanksDiffer(const detail::Arguments& arguments);

  static constexpr const char* kRefusal = "the call is MPI's to serve or refuse";

  /// Runs a step in which any exception leaves this rank out of step, and so ends the communicator.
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

  /// Gives MPI a turn at the program's messages, which the other ranks may be waiting for.
  void moveMessages() const;

  /// For a call on another thread, which cannot ask MPI: ends it if the communicator has been
  /// revoked.
  void abortIfRevoked();

  /// For the current call: four lists with a place for each rank, and memory of any size.
  std::span<size_t> lists();
  detail::Scratch& scratch() { return scratch_; }

 private:
  /// The cards of a duplicate's ranks, on their way.
  struct Duplication {
    explicit Duplication(CommState& original);

    detail::NewTeam team;
    std::vector<detail::Card> cards;
    std::vector<MPI_Request> requests;
    int rank;
  };

  void take(MPI_Comm comm, Communicator team) noexcept;
  const detail::Counts* listCounts(const ReductionCall& call);

  // The current call's. Clearing new ones would add a tenth to a small call.
  detail::Arguments arguments_{};
  detail::Counts counts_;  // Of arguments_, if it has any.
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
