// What the preload keeps for one MPI communicator, and when it sets the communicator up.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <optional>
#include <vector>

#include "comm/adapter.h"
#include "preload/cache.h"
#include "preload/headers.h"
#include "preload/pending_calls.h"
#include "preload/reduction_call.h"
#include "progress/failure.h"
#include "shm/eager_ring.h"

namespace allfold::preload {

/// Needs no lock: MPI lets one thread at a time make collective calls on a communicator.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): what a small call reads comes first.
class CommState {
 public:
  /// Local.
  explicit CommState(MPI_Comm comm);
  CommState(const CommState&) = delete;
  CommState& operator=(const CommState&) = delete;
  ~CommState();

  /// Stands in for one that could not be allocated. It has no ranks, and threads share it.
  static CommState& failed();

  const ProgramComm& comm() const { return comm_; }
  bool isSetUp() const { return communicator_.has_value(); }

  /// These two are false until the ranks have found out.
  bool spansHosts() const { return spansHosts_; }
  bool ranksShareALink() const { return ranksShareALink_; }

  /// Null unless it is set up on one host.
  detail::EagerRing* ring() { return ring_ ? &*ring_ : nullptr; }

  /// Null unless its calls can run on another thread.
  PendingCalls* pendingCalls();

  /// The program is starting MPI_Comm_idup on the communicator.
  void noteDuplication() { duplicated_ = true; }

  /// Comes first in a blocking call.
  void drain() {
    if (hasPending_) [[unlikely]] {
      pending_->drain();
      hasPending_ = false;
    }
  }

  /// For a blocking call that exchanges no headers. Now and then it does, to set the communicator
  /// up, so all ranks must call it. `bytes` may differ between them unless it is `common`.
  void account(size_t bytes, bool common) {
    if (!communicator_) {
      accountNonblocking(bytes, common);
      if (calls_ >= nextCheckpoint_) {
        checkpoint();
      }
    }
  }

  /// The same for a call that must not wait.
  void accountNonblocking(size_t bytes, bool common);

  /// Collective. False on every rank, with nothing written, if any `refuses` or has a bad argument.
  bool reduce(const ReductionCall& call, const Reduction& reduction, bool refuses) {
    arguments_.collective = call.call.row().collective;
    arguments_.in = call.in;
    arguments_.out = call.out;
    arguments_.count = static_cast<size_t>(call.call.send.count);
    arguments_.reduction = reduction;
    arguments_.root = call.call.root;
    arguments_.counts = nullptr;
    arguments_.localError = refuses ? kRefusal : nullptr;
    return communicator_ && !duplicated_ && !call.call.row().varies
               ? runOn(*communicator_, arguments_)
               : reduceSlowly(call);
  }

  /// The same for any call on a communicator that is set up.
  bool runOnEngine(const detail::Arguments& arguments);

  /// The same for one of pendingCalls(), on any thread.
  bool runPending(const detail::Arguments& arguments);

  static constexpr const char* kRefusal = "the call is MPI's to serve or refuse";

  /// Runs a step in which any exception leaves this rank out of step, and so ends the communicator.
  template <typename Step>
  auto orFail(Step step) {
    failure_.throwIfFailed();
    std::optional<Error> error;
    try {
      return step();
    } catch (...) {
      error = detail::currentError(comm_.rank);
    }
    fail(*error);
  }

  template <typename Step>
  auto onRing(Step step) {
    return orFail([&] { return step(*ring()); });
  }

  /// Moves the program's messages. There is a ring.
  void progress() const;

  /// For a call on another thread, which cannot ask MPI: ends it if the communicator has been
  /// revoked.
  void abortIfRevoked();

  /// For the current call: four lists with a place for each rank, and memory of any size.
  std::span<size_t> lists();
  detail::Scratch& scratch() { return scratch_; }

 private:
  CommState() = default;

  bool runOn(Communicator& communicator, const detail::Arguments& arguments) {
    try {
      detail::Adapter::run(communicator, arguments);
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalidArgument) {
        remember(error);
        throw;
      }
      return false;
    }
  }

  [[noreturn]] void fail(const Error& error);
  void remember(const Error& error);
  template <typename Step>
  auto withHeaders(Step step);
  void checkpoint();
  bool reduceSlowly(const ReductionCall& call);
  bool reduceOverMpiOrSetUp(const ReductionCall& call);
  void checkDuplications();
  void exchangeHeaders(Headers& headers, const SetUpStatus& status = {});
  SetUpStatus compareStatus(Headers& headers);
  Communicator setUp(Headers& headers);
  std::optional<Communicator> setUpAndKeep(Headers& headers, bool full);
  void keep(Communicator communicator);

  // The current call's. Clearing new ones would add a tenth to a small call.
  detail::Arguments arguments_{};
  detail::Counts counts_;  // Of arguments_, if it has any.
  std::optional<Communicator> communicator_;
  bool duplicated_ = false;  // Since all ranks last had no duplication pending.
  bool hasPending_ = false;
  ProgramComm comm_;
  detail::FailureState failure_;  // It also covers the time before there is a Communicator.
  std::optional<detail::EagerRing> ring_;
  std::shared_ptr<PendingCalls> pending_;
  CacheEntry entry_;
  uint64_t calls_ = 0;  // That exchanged no headers.
  uint64_t nextCheckpoint_ = 0;
  uint64_t comparisons_ = 0;
  double firstUse_ = 0;
  bool headerIsNext_ = false;  // Whether the other ranks' next step is an exchange of headers.
  bool foundInCache_ = false;  // Communicators of these ranks have been freed before.
  bool spansHosts_ = false;
  bool ranksShareALink_ = false;
  std::vector<size_t> lists_;
  detail::Scratch scratch_;
};

}  // namespace allfold::preload
