#include "preload/companion.h"

#include <allfold/mpi.h>

#include <atomic>

#include "mpi/status.h"
#include "mpi/transport.h"
#include "preload/duplications.h"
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

// Not a duplicate, which would run the copy callbacks of the program's attributes. Every rank has
// just been heard from, so a blocking call needs no timeout.
MPI_Comm create(MPI_Comm comm, const Group& group) {
  MPI_Comm made = MPI_COMM_NULL;
  checkMpi(PMPI_Comm_create(comm, group.get(), &made), "MPI_Comm_create");
  return made;
}

// Every version takes these steps when it meets another, and then finds the words.
Communicator meetOtherVersion(MPI_Comm comm, const Group& group) {
  MPI_Comm bare = create(comm, group);
  const std::unique_ptr<MPI_Comm, decltype(&PMPI_Comm_free)> owner(&bare, PMPI_Comm_free);
  PMPI_Comm_set_errhandler(bare, MPI_ERRORS_RETURN);
  return fromMpi(bare, environment().options);
}

}  // namespace

Companion::Companion(MPI_Comm comm) : comm_(comm), estate_{Group(comm)} {
  if (std::optional<Estate> estate = inherit(estate_.group)) {
    estate_ = std::move(*estate);
    isHeir_ = true;
  }
}

Companion& Companion::failed() {
  // Never destroyed: destructors may still call MPI at exit.
  alignas(Companion) static std::array<std::byte, sizeof(Companion)> place;
  static Companion& instance = *new (place.data()) Companion;
  return instance;
}

Companion::~Companion() {
  kept.fetch_sub(communicator_ && estate_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  if (failure_ || comm_.handle == MPI_COMM_WORLD) {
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

bool Companion::runSlowly() {
  if (failure_) {
    throw Error(*failure_);
  }
  try {
    checkDuplications();
    cardIsNext_ = !communicator_;
    return communicator_ ? runOn(*communicator_) : gatherOrSetUp();
  } catch (...) {
    Error error = detail::currentError(comm_.rank);
    remember(error);
    if (error.code() == ErrorCode::system && cardIsNext_) {
      Gather::reportFailure(comm_);
    }
    throw std::move(error);
  }
}

// A duplication ends at another moment on each rank, but starts at the same place in their calls.
void Companion::checkDuplications() {
  if (duplicated_ && communicator_ &&
      (estate_.transport == nullptr || estate_.transport->isIdle())) {
    duplicated_ = false;  // It makes no collective call.
  } else if (duplicated_) {
    int pending = isBeingDuplicated(comm_.handle) ? 1 : 0;
    checkMpi(PMPI_Allreduce(MPI_IN_PLACE, &pending, 1, MPI_INT, MPI_LOR, comm_.handle),
             "MPI_Allreduce");
    duplicated_ = pending != 0;
  }
  comm_.blocking = duplicated_;
}

void Companion::exchangeCards(Gather& gather, const Standing& standing) {
  gather.exchangeCards(standing);
  if (gather.failedRank() != Error::kNoRank) {
    cardIsNext_ = false;
    throw detail::failureOf(gather.failedRank());
  }
}

// Making a communicator can wait for the program's other threads and requests, so it is done only
// where it is both needed and safe.
Communicator Companion::setUp(Gather& gather) {
  if (!gather.sameVersion()) {
    cardIsNext_ = false;
    return meetOtherVersion(comm_.handle, estate_.group);
  }
  estate_.transport = nullptr;
  const auto connect = [&](const detail::Settings& settings) -> std::unique_ptr<detail::Transport> {
    if (gather.shouldCreate()) {
      detail::WaitPolicy policy;
      policy.timeout = settings.timeout.value_or(detail::kDefaultTimeout);
      return detail::makeMpiTransport(comm_.rank, comm_.size, policy, [&] {
        exchangeCards(gather);
        cardIsNext_ = false;
        return create(comm_.handle, estate_.group);
      });
    }
    auto transport = std::make_unique<CollectiveTransport>(comm_);
    transport->checkBeforeBatches([&] { exchangeCards(gather); });
    estate_.transport = transport.get();
    return transport;
  };
  Communicator communicator = detail::Adapter::create(connect, environment().options);
  if (estate_.transport != nullptr) {
    estate_.transport->checkBeforeBatches(nullptr);
    exchangeCards(gather);
    cardIsNext_ = false;
  }
  // MPI moves a fragment of the program's pending messages for each poll, and never sleeps itself.
  detail::Adapter::stayAwake(communicator);
  return communicator;
}

bool Companion::gatherOrSetUp() {
  const bool lasts = comm_.handle == MPI_COMM_WORLD;
  Gather gather(comm_, arguments_, lasts ? 0 : kSetUpCost);
  exchangeCards(gather, {.serial = estate_.serial,
                         .spent = static_cast<uint32_t>(estate_.spent),
                         .full = !lasts && kept.load(std::memory_order_relaxed) >= kMostKept});
  const Standing all = gather.standing();
  if (estate_.heirloom && all.serial != 0) {
    Communicator& communicator = communicator_.emplace(std::move(*estate_.heirloom));
    estate_.heirloom.reset();
    if (estate_.transport != nullptr) {
      estate_.transport->bind(comm_);
    }
    cardIsNext_ = false;
    return runOn(communicator);
  }
  if (estate_.heirloom) {  // On some rank, another communicator has it.
    bequeath(std::exchange(estate_, {Group(comm_.handle)}));
  }
  if (gather.anyObjects()) {
    return false;
  }
  const size_t cost = kCostOfAnyCall + std::min(gather.inputBytes(), kSetUpCost) * comm_.count();
  if (gather.agreed() && !lasts && all.spent + cost <= kSetUpCost) {
    // A rank that can keep no more has nothing to save up for.
    estate_.spent = all.spent + (all.full ? 0 : cost);
    gather.finish();
    return true;
  }
  // Where the ranks disagree or a setting is bad, a Communicator finds the words.
  Communicator communicator = setUp(gather);
  estate_.spent = 0;
  estate_.serial = agreeOnHeirloom(communicator, estate_.group, isHeir_ && !lasts);
  if (estate_.serial == 0 && all.full) {
    return runOn(communicator);
  }
  kept.fetch_add(estate_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  return runOn(communicator_.emplace(std::move(communicator)));
}

}  // namespace allfold::preload
