// Finds an MPI communicator's companion, which lives in an attribute and so ends with it.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <memory>

#include "preload/companion.h"

namespace allfold::preload {

struct DeleteCompanion {
  void operator()(Companion* companion) const {
    if (companion != &Companion::failed()) {
      delete companion;
    }
  }
};
using OwnedCompanion = std::unique_ptr<Companion, DeleteCompanion>;

/// A thread's last look-ups, since asking MPI takes a lock and a tenth of a small call.
struct Recent {
  struct Entry {
    MPI_Comm comm;
    Companion* companion;
  };

  /// Goes up when a companion ends, which is before MPI can use its communicator's handle again.
  static inline std::atomic<uint64_t> currentEra = 0;

  uint64_t era;
  std::array<Entry, 8> entries;
  size_t next;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local Recent recent{};

/// Whether the other ranks are about to wait for this one, and so must hear if it has no memory.
enum class Purpose : uint8_t { reduction, other };

Companion* lookUp(MPI_Comm comm, Purpose purpose);

/// For a session that starts MPI afresh.
void forgetAttributeKey();

/// Makes one at first sight. Null for a communicator whose calls are all passed on.
inline Companion* companionOf(MPI_Comm comm, Purpose purpose = Purpose::reduction) {
  // Relaxed: the program synchronises when it hands this thread a new communicator.
  if (recent.era == Recent::currentEra.load(std::memory_order_relaxed)) {
    for (const Recent::Entry& entry : recent.entries) {
      if (entry.comm == comm) {
        return entry.companion;
      }
    }
  }
  return lookUp(comm, purpose);
}

/// Spans the freeing of a communicator. Its companion ends first, and the program's attribute
/// callbacks, which may still reduce on it, get one that ends with the span. Left to MPI, the order
/// of the two could differ between ranks, and MPICH would put both off until requests complete.
class Farewell {
 public:
  explicit Farewell(const MPI_Comm* comm);
  Farewell(const Farewell&) = delete;
  Farewell& operator=(const Farewell&) = delete;
  ~Farewell();

 private:
  friend Companion* lookUp(MPI_Comm comm, Purpose purpose);

  MPI_Comm comm_;
  Farewell* outer_;  // A callback may free another communicator.
  OwnedCompanion last_;
};

}  // namespace allfold::preload
