#include "preload/comm_state.h"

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

CommState::CommState(MPI_Comm comm) : comm_(comm), entry_{Group(comm)} {
  if (std::optional<CacheEntry> entry = takeFromCache(entry_.group)) {
    entry_ = std::move(*entry);
    foundInCache_ = true;
  }
}

CommState& CommState::failed() {
  // Never destroyed: destructors may still call MPI at exit.
  alignas(CommState) static std::array<std::byte, sizeof(CommState)> place;
  static CommState& instance = *new (place.data()) CommState;
  return instance;
}

CommState::~CommState() {
  kept.fetch_sub(communicator_ && entry_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  if (failure_.hasFailed() || comm_.handle == MPI_COMM_WORLD) {
    return;
  }
  if (communicator_ && entry_.serial != 0) {
    entry_.communicator = std::move(communicator_);
  }
  putInCache(std::move(entry_));
}

// Only two errors leave the ranks in step.
void CommState::remember(const Error& error) {
  if (error.code() != ErrorCode::mismatch && error.code() != ErrorCode::invalidArgument) {
    failure_.record(error, comm_.rank);
  }
}

bool CommState::runSlowly() {
  failure_.throwIfFailed();
  try {
    checkDuplications();
    headerIsNext_ = !communicator_;
    return communicator_ ? runOn(*communicator_) : gatherOrSetUp();
  } catch (...) {
    Error error = detail::currentError(comm_.rank);
    remember(error);
    if (error.code() == ErrorCode::system && headerIsNext_) {
      Gather::reportFailure(comm_);
    }
    throw std::move(error);
  }
}

// A duplication ends at another moment on each rank, but starts at the same place in their calls.
void CommState::checkDuplications() {
  if (duplicated_ && communicator_ && (entry_.transport == nullptr || entry_.transport->isIdle())) {
    duplicated_ = false;  // It makes no collective call.
  } else if (duplicated_) {
    duplicated_ = isBeingDuplicatedAnywhere(comm_);
  }
  comm_.blocking = duplicated_;
}

void CommState::exchangeHeaders(Gather& gather, const SetUpStatus& status) {
  gather.exchangeHeaders(status);
  if (gather.failedRank() != Error::kNoRank) {
    headerIsNext_ = false;
    throw detail::failureOf(gather.failedRank());
  }
}

// Making a communicator can wait for the program's other threads and requests, so it is done only
// where it is both needed and safe.
Communicator CommState::setUp(Gather& gather) {
  if (!gather.sameVersion()) {
    headerIsNext_ = false;
    return meetOtherVersion(comm_.handle, entry_.group);
  }
  entry_.transport = nullptr;
  const auto connect = [&](const detail::Settings& settings) -> std::unique_ptr<detail::Transport> {
    if (gather.shouldCreate()) {
      detail::WaitPolicy policy;
      policy.timeout = settings.timeout.value_or(detail::kDefaultTimeout);
      return detail::makeMpiTransport(comm_.rank, comm_.size, policy, [&] {
        exchangeHeaders(gather);
        headerIsNext_ = false;
        return create(comm_.handle, entry_.group);
      });
    }
    auto transport = std::make_unique<CollectiveTransport>(comm_);
    transport->checkBeforeBatches([&] { exchangeHeaders(gather); });
    entry_.transport = transport.get();
    return transport;
  };
  Communicator communicator = detail::Adapter::create(connect, environment().options);
  if (entry_.transport != nullptr) {
    entry_.transport->checkBeforeBatches(nullptr);
    exchangeHeaders(gather);
    headerIsNext_ = false;
  }
  // MPI moves a fragment of the program's pending messages for each poll, and never sleeps itself.
  detail::Adapter::stayAwake(communicator);
  return communicator;
}

bool CommState::gatherOrSetUp() {
  const bool lasts = comm_.handle == MPI_COMM_WORLD;
  Gather gather(comm_, arguments_, lasts ? 0 : kSetUpCost);
  exchangeHeaders(gather, {.serial = entry_.serial,
                           .spent = static_cast<uint32_t>(entry_.spent),
                           .full = !lasts && kept.load(std::memory_order_relaxed) >= kMostKept});
  const SetUpStatus all = gather.status();
  if (entry_.communicator && all.serial != 0) {
    Communicator& communicator = communicator_.emplace(std::move(*entry_.communicator));
    entry_.communicator.reset();
    if (entry_.transport != nullptr) {
      entry_.transport->bind(comm_);
    }
    headerIsNext_ = false;
    return runOn(communicator);
  }
  if (entry_.communicator) {  // On some rank, another communicator has it.
    putInCache(std::exchange(entry_, {Group(comm_.handle)}));
  }
  if (gather.anyRefuses()) {
    return false;
  }
  const size_t cost = kCostOfAnyCall + std::min(gather.inputBytes(), kSetUpCost) * comm_.count();
  if (gather.agreed() && !lasts && all.spent + cost <= kSetUpCost) {
    // A rank that can keep no more has nothing to save up for.
    entry_.spent = all.spent + (all.full ? 0 : cost);
    gather.finish();
    return true;
  }
  // Where the ranks disagree or a setting is bad, a Communicator finds the words.
  Communicator communicator = setUp(gather);
  entry_.spent = 0;
  entry_.serial = agreeOnCaching(communicator, entry_.group, foundInCache_ && !lasts);
  if (entry_.serial == 0 && all.full) {
    return runOn(communicator);
  }
  kept.fetch_add(entry_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  return runOn(communicator_.emplace(std::move(communicator)));
}

}  // namespace allfold::preload
