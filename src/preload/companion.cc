#include "preload/companion.h"

#include <allfold/mpi.h>

#include <atomic>

#include "mpi/status.h"
#include "preload/environment.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;
using detail::kKiB;
using detail::kMiB;

// Gathers go on until they have cost about as much as a set-up would. However long a communicator
// then lives, it pays at most about twice what the better choice would have cost.
constexpr size_t kSetUpCost = 4 * kMiB;
constexpr size_t kCostOfAnyCall = 16 * kKiB;

// Each holds megabytes of shared memory, a descriptor, and one of MPICH's 2,048 contexts.
constexpr int kMostKept = 32;
std::atomic<int> kept = 0;  // Relaxed throughout: it guards no data.

// fromMpi() duplicates, which would run the copy callbacks of the program's attributes. Every rank
// has just been heard from, so a blocking call needs no timeout.
Communicator setUp(MPI_Comm comm) {
  struct Bare {
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    ~Bare() {
      if (group != MPI_GROUP_NULL) {
        PMPI_Group_free(&group);
      }
      if (comm != MPI_COMM_NULL) {
        PMPI_Comm_free(&comm);
      }
    }
  } bare;
  checkMpi(PMPI_Comm_group(comm, &bare.group), "MPI_Comm_group");
  checkMpi(PMPI_Comm_create(comm, bare.group, &bare.comm), "MPI_Comm_create");
  PMPI_Comm_set_errhandler(bare.comm, MPI_ERRORS_RETURN);
  Communicator communicator = fromMpi(bare.comm, environment().options);
  // MPI moves a fragment of the program's pending messages for each poll, and never sleeps itself.
  detail::Adapter::stayAwake(communicator);
  return communicator;
}

}  // namespace

Companion::Companion(MPI_Comm comm) : ranks_(comm) {}

Companion::~Companion() {
  kept.fetch_sub(communicator_ ? 1 : 0, std::memory_order_relaxed);
}

bool Companion::runEarly(const detail::Arguments& arguments) {
  if (failure_) {
    throw Error(*failure_);
  }
  try {
    return gatherOrSetUp(arguments);
  } catch (const Error& error) {
    // Only those two leave the ranks in step.
    if (error.code() != ErrorCode::mismatch && error.code() != ErrorCode::invalidArgument) {
      failure_ = error;
    }
    throw;
  }
}

bool Companion::gatherOrSetUp(const detail::Arguments& arguments) {
  const bool lasts = ranks_.comm == MPI_COMM_WORLD;
  Gather gather(ranks_, arguments, !lasts && kept.load(std::memory_order_relaxed) >= kMostKept);
  if (gather.anyObjects()) {
    return false;
  }
  const size_t cost = kCostOfAnyCall + std::min(gather.inputBytes(), kSetUpCost) * ranks_.count;
  if (gather.agreed() && !lasts && spent_ + cost <= kSetUpCost) {
    // A rank that can keep no more has nothing to save up for.
    spent_ += gather.anyFull() ? 0 : cost;
    gather.finish();
    return true;
  }
  // Where the ranks disagree or a setting is bad, a Communicator finds the words.
  Communicator communicator = setUp(ranks_.comm);
  if (gather.anyFull()) {
    spent_ = 0;
    return runOn(communicator, arguments);
  }
  kept.fetch_add(1, std::memory_order_relaxed);
  return runOn(communicator_.emplace(std::move(communicator)), arguments);
}

}  // namespace allfold::preload
