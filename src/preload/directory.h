// Finds an MPI communicator's companion, which lives in an attribute and so ends with it.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <memory>

#include "preload/companion.h"

namespace allfold::preload {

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

Companion* lookUp(MPI_Comm comm);

/// Makes one at first sight. Null for a communicator whose calls are all passed on.
inline Companion* companionOf(MPI_Comm comm) {
  // Relaxed: the program synchronises when it hands this thread a new communicator.
  if (recent.era == Recent::currentEra.load(std::memory_order_relaxed)) {
    for (const Recent::Entry& entry : recent.entries) {
      if (entry.comm == comm) {
        return entry.companion;
      }
    }
  }
  return lookUp(comm);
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
  friend Companion* lookUp(MPI_Comm comm);

  MPI_Comm comm_;
  Farewell* outer_;  // A callback may free another communicator.
  std::unique_ptr<Companion> last_;
};

}  // namespace allfold::preload
