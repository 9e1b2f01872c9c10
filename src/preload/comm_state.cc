#include "preload/comm_state.h"

#include <atomic>

#include "mpi/status.h"
#include "mpi/transport.h"
#include "preload/duplications.h"
#include "preload/eager_reduction.h"
#include "preload/environment.h"
#include "preload/over_mpi.h"
#include "preload/requests.h"
#include "preload/revocation.h"
#include "topology/topology.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;
using detail::kKiB;
using detail::kMiB;

// Until it is set up, a communicator runs at about MPI's speed. A set-up takes a few milliseconds,
// and comes once the calls have taken longer. Costs are in bytes, over all ranks.
constexpr size_t kSetUpCost = 32 * kMiB;
constexpr size_t kCostOfAnyCall = 2 * kKiB;

// Or once it has been in use for so long that a set-up adds only a few percent to its life.
constexpr double kOldAgePerRank = 0.04;  // Seconds.
constexpr uint64_t kLeastCallsWhenOld = 8;

// Over a network or with a timeout, an exchange of headers costs as much as a small call itself.
constexpr size_t kNonblockingFactor = 8;

// An exchange of headers holds up a sender that could have run ahead, so they get rarer. Beside a
// large call it costs nothing.
constexpr uint64_t kFirstCheckpoint = 32;
constexpr uint64_t kLongestWithoutCheckpoint = 256;
constexpr size_t kLargeCall = 512 * kKiB;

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

size_t costOf(size_t bytes, const ProgramComm& comm) {
  return kCostOfAnyCall + std::min(bytes, kSetUpCost) * comm.count();
}

// MPI moves a fragment of the program's pending messages for each poll, and never sleeps itself.
detail::Nanoseconds longestSleep() {
  return onWorkerThread ? detail::Nanoseconds::max() : detail::Nanoseconds::zero();
}

}  // namespace

CommState::CommState(MPI_Comm comm)
    : comm_(comm),
      entry_{Group(comm)},
      nextCheckpoint_(comm == MPI_COMM_WORLD ? 0 : kFirstCheckpoint),
      firstUse_(PMPI_Wtime()) {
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
  drain();
  forgetHandlerOf(comm_.handle);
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

void CommState::fail(const Error& error) {
  failure_.record(error, comm_.rank);
  if (communicator_) {
    detail::Adapter::fail(*communicator_, error);
  }
  throw Error(error);
}

PendingCalls* CommState::pendingCalls() {
  if (!ring_ || entry_.transport == nullptr) {
    return nullptr;
  }
  if (!pending_) {
    pending_ = orFail([&] { return std::make_shared<PendingCalls>(*this); });
  }
  hasPending_ = true;
  return pending_.get();
}

void CommState::progress() const {
  entry_.transport->progress();
}

void CommState::abortIfRevoked() {
  if (communicator_ && isRevoked(comm_.handle)) {
    communicator_->abort();
  }
}

std::span<size_t> CommState::lists() {
  lists_.resize(4 * comm_.count());
  return lists_;
}

template <typename Step>
auto CommState::withHeaders(Step step) {
  failure_.throwIfFailed();
  try {
    checkDuplications();
    headerIsNext_ = !communicator_;
    return step();
  } catch (...) {
    Error error = detail::currentError(comm_.rank);
    remember(error);
    if (error.code() == ErrorCode::system && headerIsNext_) {
      Headers::reportFailure(comm_);
    }
    throw std::move(error);
  }
}

bool CommState::runOnEngine(const detail::Arguments& arguments) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): see the header.
  const auto run = [&] { return runOn(*communicator_, arguments); };
  return duplicated_ ? withHeaders(run) : run();
}

// The engine posts no message for it, so there is no duplication to ask MPI about.
bool CommState::runPending(const detail::Arguments& arguments) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): there is a ring.
  return runOn(*communicator_, arguments);
}

void CommState::accountNonblocking(size_t bytes, bool common) {
  ++calls_;
  const bool large = common && bytes >= kLargeCall;
  if (large || !spansHosts_) {
    entry_.spent = std::min(entry_.spent + costOf(bytes, comm_), 2 * kSetUpCost);
  }
  nextCheckpoint_ = large ? 0 : nextCheckpoint_;
}

// Across hosts, only large calls gain from a set-up.
void CommState::checkpoint() {
  withHeaders([&] {
    const detail::Arguments none{Collective::barrier};
    Headers headers(comm_, scratch_, none, {}, {}, !isOnHost(this));
    const SetUpStatus all = compareStatus(headers);
    const bool due = all.spent > kSetUpCost || (comm_.handle == MPI_COMM_WORLD && !spansHosts_);
    if (!communicator_ && !headers.anyRefuses() && (!headers.agreed() || (due && !all.full))) {
      setUpAndKeep(headers, all.full);
    }
  });
  nextCheckpoint_ = spansHosts_
                        ? UINT64_MAX
                        : calls_ + std::clamp(calls_, kFirstCheckpoint, kLongestWithoutCheckpoint);
}

bool CommState::reduceSlowly(const ReductionCall& call) {
  const bool varies = call.call.row().varies && call.valid;
  const auto listCounts = [&] {
    if (varies) {
      const std::span<size_t> list = lists().first(comm_.count());
      for (size_t rank = 0; rank < list.size(); ++rank) {
        list[rank] = static_cast<size_t>(call.call.send.counts[rank]);
      }
      counts_.in = list;
      arguments_.counts = &counts_;
    }
  };
  if (communicator_) {
    orFail(listCounts);
    return runOnEngine(arguments_);
  }
  return withHeaders([&] {
    listCounts();
    return reduceOverMpiOrSetUp(call);
  });
}

// A duplication ends at another moment on each rank, but starts at the same place in their calls.
void CommState::checkDuplications() {
  if (duplicated_ && communicator_ && (entry_.transport == nullptr || entry_.transport->isIdle())) {
    duplicated_ = false;  // It makes no collective call.
  } else if (duplicated_) {
    duplicated_ = isBeingDuplicatedAnywhere(comm_);
  }
  comm_.besideDuplication = duplicated_;
}

void CommState::exchangeHeaders(Headers& headers, const SetUpStatus& status) {
  headers.exchange(status);
  if (headers.failedRank() != Error::kNoRank) {
    headerIsNext_ = false;
    throw detail::failureOf(headers.failedRank());
  }
}

// If all ranks have the same Communicator from the cache, they take it.
SetUpStatus CommState::compareStatus(Headers& headers) {
  const bool lasts = comm_.handle == MPI_COMM_WORLD;
  const bool old = calls_ + ++comparisons_ >= kLeastCallsWhenOld &&
                   PMPI_Wtime() - firstUse_ > kOldAgePerRank * comm_.size;
  exchangeHeaders(headers, {.serial = entry_.serial,
                            .spent = static_cast<uint32_t>(old ? 2 * kSetUpCost : entry_.spent),
                            .full = !lasts && kept.load(std::memory_order_relaxed) >= kMostKept});
  spansHosts_ = !headers.oneHost();
  if (entry_.communicator && headers.status().serial != 0) {
    if (entry_.transport != nullptr) {
      entry_.transport->bind(comm_);
    }
    keep(std::move(*entry_.communicator));
    entry_.communicator.reset();
    headerIsNext_ = false;
  } else if (entry_.communicator) {  // On some rank, another communicator has it.
    putInCache(std::exchange(entry_, {Group(comm_.handle)}));
  }
  return headers.status();
}

// All ranks have finished all earlier calls, so a new ring is right for an old Communicator too.
void CommState::keep(Communicator communicator) {
  Communicator& own = communicator_.emplace(std::move(communicator));
  detail::Adapter::setInterrupt(own, [this] { return !onWorkerThread && isRevoked(comm_.handle); });
  const detail::Topology& topology = detail::Adapter::topologyOf(own);
  spansHosts_ = topology.hostCount() > 1;
  ranksShareALink_ = spansHosts_ && topology.largestHost() > 1;
  if (detail::HostGroup* host = detail::Adapter::onlyHostOf(own);
      host != nullptr && comm_.size <= EagerRing::kMostMembers) {
    ring_.emplace(*host);
  }
}

// Making a communicator can wait for the program's other threads and requests, so it is done only
// where it is both needed and safe.
Communicator CommState::setUp(Headers& headers) {
  entry_.transport = nullptr;
  const auto connect = [&](const detail::Settings& settings) -> std::unique_ptr<detail::Transport> {
    if (headers.shouldCreate()) {
      detail::WaitPolicy policy;
      policy.timeout = settings.timeout.value_or(detail::kDefaultTimeout);
      return detail::makeMpiTransport(comm_.rank, comm_.size, policy, [&] {
        exchangeHeaders(headers);
        headerIsNext_ = false;
        return create(comm_.handle, entry_.group);
      });
    }
    auto transport = std::make_unique<CollectiveTransport>(comm_);
    transport->checkBeforeBatches([&] { exchangeHeaders(headers); });
    entry_.transport = transport.get();
    return transport;
  };
  Communicator communicator = detail::Adapter::create(connect, environment().options);
  if (entry_.transport != nullptr) {
    entry_.transport->checkBeforeBatches(nullptr);
    exchangeHeaders(headers);
    headerIsNext_ = false;
  }
  detail::Adapter::setAssist(communicator, longestSleep);
  return communicator;
}

// Returns the Communicator if there is no room to keep it.
std::optional<Communicator> CommState::setUpAndKeep(Headers& headers, bool full) {
  Communicator communicator = setUp(headers);
  entry_.spent = 0;
  entry_.serial =
      agreeOnCaching(communicator, entry_.group, foundInCache_ && comm_.handle != MPI_COMM_WORLD);
  if (entry_.serial == 0 && full) {
    return communicator;
  }
  kept.fetch_add(entry_.serial == 0 ? 1 : 0, std::memory_order_relaxed);
  keep(std::move(communicator));
  return std::nullopt;
}

bool CommState::reduceOverMpiOrSetUp(const ReductionCall& call) {
  const bool lasts = comm_.handle == MPI_COMM_WORLD;
  const std::span<const size_t> list =
      arguments_.counts != nullptr ? arguments_.counts->in : std::span<const size_t>();
  ReductionOverMpi overMpi(comm_, call, arguments_.reduction, list, lasts ? 0 : kSetUpCost);
  Headers headers(comm_, scratch_, arguments_, list, overMpi.input(),
                  arguments_.localError != nullptr || !overMpi.isValid());
  const SetUpStatus all = compareStatus(headers);
  if (!communicator_) {
    if (headers.anyRefuses()) {
      return false;
    }
    const size_t cost =
        costOf(overMpi.input().size(), comm_) * (comm_.mayBlock ? 1 : kNonblockingFactor);
    // Its bits must not depend on when the set-up comes. Only a set-up knows the hosts for sure.
    const bool compressed = environment().options.compression != Compression::none &&
                            (spansHosts_ || !all.full) &&
                            overMpi.input().size() >= detail::kLeastCompressedBytes &&
                            detail::canBeCompressed(arguments_.collective, arguments_.reduction);
    // A rank that can keep no more has nothing to save up for.
    if (const size_t spent = all.full ? 0 : all.spent;
        headers.agreed() && !lasts && !compressed && spent + cost <= kSetUpCost) {
      entry_.spent = all.full ? 0 : spent + cost;
      headerIsNext_ = false;
      overMpi.run(headers);
      headers.expectSimilarCall();
      return true;
    }
    // Where the ranks disagree or a setting is bad, a Communicator finds the words.
    if (std::optional<Communicator> once = setUpAndKeep(headers, all.full)) {
      return runOn(*once, arguments_);
    }
  }
  return runOn(*communicator_, arguments_);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace allfold::preload
