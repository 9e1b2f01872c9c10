// What serves the calls of one MPI communicator: gathers at first, and then a Communicator.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <optional>

#include "comm/adapter.h"
#include "preload/cache.h"
#include "preload/gather.h"
#include "progress/failure.h"

namespace allfold::preload {

/// Needs no lock: MPI lets one thread at a time make collective calls on a communicator.
class CommState {
 public:
  /// Local.
  explicit CommState(MPI_Comm comm);
  CommState(const CommState&) = delete;
  CommState& operator=(const CommState&) = delete;
  ~CommState();

  /// Stands in for one that could not be allocated, and refuses every call.
  static CommState& failed();

  /// The program is starting MPI_Comm_idup on the communicator.
  void noteDuplication() { duplicated_ = true; }

  /// Collective. False on every rank, with nothing written, if any has a local error or bad
  /// argument.
  bool run(detail::Collective collective, const void* in, void* out, size_t count,
           const Reduction& reduction, const char* localError = nullptr) {
    if (comm_.size == 0) [[unlikely]] {
      throw std::bad_alloc();  // It is failed(), which threads share.
    }
    arguments_.collective = collective;
    arguments_.in = in;
    arguments_.out = out;
    arguments_.count = count;
    arguments_.reduction = reduction;
    arguments_.localError = localError;
    return communicator_ && !duplicated_ ? runOn(*communicator_) : runSlowly();
  }

 private:
  CommState() = default;

  bool runOn(Communicator& communicator) {
    try {
      detail::Adapter::run(communicator, arguments_);
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalidArgument) {
        remember(error);
        throw;
      }
      return false;
    }
  }

  void remember(const Error& error);
  bool runSlowly();
  void checkDuplications();
  bool gatherOrSetUp();
  void exchangeHeaders(Gather& gather, const SetUpStatus& status = {});
  Communicator setUp(Gather& gather);

  // The current call's. Clearing new ones would add a tenth to a small call.
  detail::Arguments arguments_{};
  std::optional<Communicator> communicator_;
  bool duplicated_ = false;  // Since all ranks last had no duplication pending.
  ProgramComm comm_;
  CacheEntry entry_;
  bool headerIsNext_ = false;     // Whether the other ranks' next step is an exchange of headers.
  bool foundInCache_ = false;     // Communicators of these ranks have been freed before.
  detail::FailureState failure_;  // It also covers the time before there is a Communicator.
};

}  // namespace allfold::preload
