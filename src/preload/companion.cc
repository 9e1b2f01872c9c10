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
constexpr size_t kCostOfAnyCall = 4 * kKiB;

// Each holds megabytes of shared memory, a descriptor, and one of MPICH's 2,048 contexts.
constexpr int kMostKept = 32;
std::atomic<int> kept = 0;  // Relaxed throughout: it guards no data.

// fromMpi() duplicates, which would run the copy callbacks of the program's attributes. Every rank
// has just been heard from, so a blocking call needs no timeout.
Communicator setUp(MPI_Comm comm, const Group& group) {
  MPI_Comm bare = MPI_COMM_NULL;
  checkMpi(PMPI_Comm_create(comm, group.get(), &bare), "MPI_Comm_create");
  const std::unique_ptr<MPI_Comm, decltype(&PMPI_Comm_free)> owner(&bare, PMPI_Comm_free);
  PMPI_Comm_set_errhandler(bare, MPI_ERRORS_RETURN);
  Communicator communicator = fromMpi(bare, environment().options);
  // MPI moves a fragment of the program's pending messages for each poll, and never sleeps itself.
  detail::Adapter::stayAwake(communicator);
  return communicator;
}

}  // namespace

Companion::Companion(MPI_Comm comm) : ranks_(comm), estate_{Group(comm)} {
  if (std::optional<Estate> estate = inherit(estate_.group)) {
    estate_ = std::move(*estate);
    isHeir_ = true;
  }
}

Companion::~Companion() {
  kept.fetch_sub(communicator_ && estate_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  if (failure_ || ranks_.comm == MPI_COMM_WORLD) {
    return;
  }
  if (communicator_ && estate_.serial != 0) {
    estate_.heirloom = std::move(communicator_);
  }
  bequeath(std::move(estate_));
}

// Only two errors leave the ranks in step.
void Companion::remember(const Error& error) {
  if (error.code() != ErrorCode::mismatch && error.code() != ErrorCode::invalidArgument) {
    failure_ = error;
  }
}

bool Companion::runEarly() {
  if (failure_) {
    throw Error(*failure_);
  }
  try {
    return gatherOrSetUp();
  } catch (const Error& error) {
    remember(error);
    throw;
  }
}

bool Companion::gatherOrSetUp() {
  const bool lasts = ranks_.comm == MPI_COMM_WORLD;
  Gather gather(ranks_, arguments_,
                {.serial = estate_.serial,
                 .spent = static_cast<uint32_t>(estate_.spent),
                 .full = !lasts && kept.load(std::memory_order_relaxed) >= kMostKept});
  const Standing& all = gather.standing();
  if (estate_.heirloom && all.serial != 0) {
    Communicator& communicator = communicator_.emplace(std::move(*estate_.heirloom));
    estate_.heirloom.reset();
    return runOn(communicator);
  }
  if (estate_.heirloom) {  // On some rank, another communicator has it.
    bequeath(std::exchange(estate_, {Group(ranks_.comm)}));
  }
  if (gather.anyObjects()) {
    return false;
  }
  const size_t cost = kCostOfAnyCall + std::min(gather.inputBytes(), kSetUpCost) * ranks_.count;
  if (gather.agreed() && !lasts && all.spent + cost <= kSetUpCost) {
    // A rank that can keep no more has nothing to save up for.
    estate_.spent = all.spent + (all.full ? 0 : cost);
    gather.finish();
    return true;
  }
  // Where the ranks disagree or a setting is bad, a Communicator finds the words.
  Communicator communicator = setUp(ranks_.comm, estate_.group);
  estate_.spent = 0;
  estate_.serial = agreeOnHeirloom(communicator, estate_.group, isHeir_ && !lasts);
  if (estate_.serial == 0 && all.full) {
    return runOn(communicator);
  }
  kept.fetch_add(estate_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  return runOn(communicator_.emplace(std::move(communicator)));
}

}  // namespace allfold::preload
