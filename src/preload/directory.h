// Finds an MPI communicator's state. The state is an attribute of the communicator, and so is
// destroyed with it.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <memory>

#include "preload/comm_state.h"

namespace allfold::preload {

struct DeleteState {
  void operator()(CommState* state) const {
    if (state != &CommState::outOfMemory()) {
      delete state;
    }
  }
};
using OwnedState = std::unique_ptr<CommState, DeleteState>;

/// An entry in a cache of the attributes, since asking MPI takes a lock and a tenth of a small
/// call's time. Loads are relaxed: the program synchronises when it hands a communicator to another
/// thread, and nobody frees one that is in use.
struct KnownComm {
  static constexpr int kIndexBits = 12;

  static size_t indexOf(MPI_Comm comm) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return std::hash<MPI_Comm>()(comm) * kGoldenRatio >> (64 - kIndexBits);
  }

  std::atomic<MPI_Comm> handle;
  std::atomic<CommState*> state;
};
inline constinit std::array<KnownComm, size_t{1} << KnownComm::kIndexBits> knownComms{};

CommState* lookUp(MPI_Comm comm);

/// Null for a communicator whose calls are all passed on.
inline CommState* stateOf(MPI_Comm comm) {
  const KnownComm& known = knownComms[KnownComm::indexOf(comm)];
  return known.handle.load(std::memory_order_relaxed) == comm
             ? known.state.load(std::memory_order_relaxed)
             : lookUp(comm);
}

/// Stores the state in a communicator that has just been made.
void attachState(MPI_Comm comm, OwnedState state);

/// MPI_Comm_idup on this thread gives this state to the duplicate, whose handle cannot be used yet.
inline constinit thread_local CommState* stateOfNextDuplicate = nullptr;

/// Forgets the attribute key and the cache, when an MPI session starts MPI afresh.
void forgetAttributeKey();

/// Why the preload cannot serve a communicator. Returns Reason::unseen if nothing prevents it.
Reason whyNotServed(MPI_Comm comm);

/// Keeps a communicator's state alive while MPI frees the communicator, because the program's
/// attribute callbacks may still reduce on it. If MPI destroyed the state, it could do so before
/// those callbacks on some ranks, and MPICH would put it off until requests complete.
class FreeingScope {
 public:
  explicit FreeingScope(const MPI_Comm* comm);
  FreeingScope(const FreeingScope&) = delete;
  FreeingScope& operator=(const FreeingScope&) = delete;
  ~FreeingScope();

  /// The scope in which this thread is freeing `comm`, or null.
  static FreeingScope* of(MPI_Comm comm);

  OwnedState state;

 private:
  MPI_Comm comm_;
  FreeingScope* outer_;  // A callback may free another communicator.
};

}  // namespace allfold::preload
