// What serves the calls of one MPI communicator: gathers at first, and then a Communicator.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <optional>

#include "comm/adapter.h"
#include "preload/estates.h"
#include "preload/gather.h"

namespace allfold::preload {

/// Needs no lock: MPI lets one thread at a time make collective calls on a communicator.
class Companion {
 public:
  /// Local.
  explicit Companion(MPI_Comm comm);
  Companion(const Companion&) = delete;
  Companion& operator=(const Companion&) = delete;
  ~Companion();

  /// Stands in for one that could not be allocated, and refuses every call.
  static Companion& failed();

  /// The program is starting MPI_Comm_idup on the communicator.
  void noteDuplication() { duplicated_ = true; }

  /// Collective. False on every rank, with nothing written, if any objects or has a bad argument.
  bool run(detail::Collective collective, const void* in, void* out, size_t count,
           const Reduction& reduction, const char* objection = nullptr) {
    if (comm_.size == 0) [[unlikely]] {
      throw std::bad_alloc();  // It is failed(), which threads share.
    }
    arguments_.collective = collective;
    arguments_.in = in;
    arguments_.out = out;
    arguments_.count = count;
    arguments_.reduction = reduction;
    arguments_.objection = objection;
    return communicator_ && !duplicated_ ? runOn(*communicator_) : runSlowly();
  }

 private:
  Companion() = default;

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
  void exchangeCards(Gather& gather, const Standing& standing = {});
  Communicator setUp(Gather& gather);

  // The current call's. Clearing new ones would add a tenth to a small call.
  detail::Arguments arguments_{};
  std::optional<Communicator> communicator_;
  bool duplicated_ = false;  // Since all ranks last had no duplication pending.
  ProgramComm comm_;
  Estate estate_;
  bool cardIsNext_ = false;  // Whether the other ranks' next step is an exchange of cards.
  bool isHeir_ = false;      // Communicators of these ranks have been freed before.
  std::optional<Error> failure_;
};

}  // namespace allfold::preload
