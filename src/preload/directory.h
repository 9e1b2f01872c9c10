// Finds an MPI communicator's state, which lives in an attribute and so ends with it.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <memory>

#include "preload/comm_state.h"

namespace allfold::preload {

struct DeleteState {
  void operator()(CommState* state) const {
    if (state != &CommState::failed()) {
      delete state;
    }
  }
};
using OwnedState = std::unique_ptr<CommState, DeleteState>;

/// A thread's last look-ups, since asking MPI takes a lock and a tenth of a small call.
struct Recent {
  struct Entry {
    MPI_Comm comm;
    CommState* state;
  };

  /// Goes up when a state ends, which is before MPI can use its communicator's handle again.
  static inline std::atomic<uint64_t> currentEra = 0;

  uint64_t era;
  std::array<Entry, 8> entries;
  size_t next;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local Recent recent{};

/// Whether the other ranks are about to wait for this one, and so must hear if it has no memory.
enum class Purpose : uint8_t { headers, other };

CommState* lookUp(MPI_Comm comm, Purpose purpose);

/// For a session that starts MPI afresh.
void forgetAttributeKey();

/// For a communicator that has no state.
Reason whyNotServed(MPI_Comm comm);

/// Makes one at first sight. Null for a communicator whose calls are all passed on.
inline CommState* stateOf(MPI_Comm comm, Purpose purpose) {
  // Relaxed: the program synchronises when it hands this thread a new communicator.
  if (recent.era == Recent::currentEra.load(std::memory_order_relaxed)) {
    for (const Recent::Entry& entry : recent.entries) {
      if (entry.comm == comm) {
        return entry.state;
      }
    }
  }
  return lookUp(comm, purpose);
}

/// Spans the freeing of a communicator. Its state ends first, and the program's attribute
/// callbacks, which may still reduce on it, get one that ends with the span. Left to MPI, the order
/// of the two could differ between ranks, and MPICH would put both off until requests complete.
class FreeingScope {
 public:
  explicit FreeingScope(const MPI_Comm* comm);
  FreeingScope(const FreeingScope&) = delete;
  FreeingScope& operator=(const FreeingScope&) = delete;
  ~FreeingScope();

 private:
  friend CommState* lookUp(MPI_Comm comm, Purpose purpose);

  MPI_Comm comm_;
  FreeingScope* outer_;  // A callback may free another communicator.
  OwnedState last_;
};

}  // namespace allfold::preload
