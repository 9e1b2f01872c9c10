#include "preload/comm_state.h"

#include "mpi/status.h"
#include "mpi/transport.h"
#include "preload/next.h"
#include "preload/revocation.h"
#include "topology/topology.h"

namespace allfold::preload {
namespace {

using detail::Adapter;

// How long a waiting thread may sleep. A program's thread must not: MPI moves only one fragment of
// the program's pending messages for each poll, and MPI's own waits never sleep either.
detail::Nanoseconds longestSleep() {
  return detail::isWorkerThread() ? detail::Nanoseconds::max() : detail::Nanoseconds::zero();
}

// Never destroyed: destructors may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): made at load, so no call can fail.
CommState& withoutMemory = *new CommState(Error(ErrorCode::system, "out of memory"));

}  // namespace

CommState& CommState::outOfMemory() {
  return withoutMemory;
}

CommState::Duplication::Duplication(CommState& original)
    : team(original.team()),
      cards(original.comm().count(), team.card()),
      requests(2 * cards.size(), MPI_REQUEST_NULL),
      rank(original.comm().rank) {
  detail::startCardExchange(Adapter::networkOf(original.team()), cards, requests);
}

CommState::CommState(CommState& original)
    : error_(original.error_),
      duplication_(error_ ? nullptr : std::make_unique<Duplication>(original)) {}

CommState::~CommState() {
  finishDuplication(MPI_COMM_NULL);
  drain();
}

void CommState::finishDuplication(MPI_Comm comm) noexcept {
  if (const std::unique_ptr<Duplication> made = std::move(duplication_)) {
    try {
      detail::checkMpi(ALLFOLD_MPI_OWN(Waitall)(static_cast<int>(made->requests.size()),
                                                made->requests.data(), MPI_STATUSES_IGNORE),
                       "MPI_Waitall");
      take(comm, made->team.join(made->cards, made->rank));
    } catch (...) {
      error_ = detail::currentError(made->rank);
    }
  }
}

void CommState::take(MPI_Comm comm, Communicator team) noexcept {
  Communicator& own = team_.emplace(std::move(team));
  const detail::Topology& topology = Adapter::topologyOf(own);
  comm_.handle = comm;
  comm_.rank = own.rank();
  comm_.size = own.size();
  onlyHost_ = Adapter::onlyHostOf(own);
  failure_ = Adapter::failureOf(own);
  ranksShareALink_ = topology.hostCount() > 1 && topology.largestHost() > 1;
  Adapter::setAssist(own, longestSleep);
  Adapter::setInterrupt(own,
                        [this] { return !detail::isWorkerThread() && isRevoked(comm_.handle); });
}

PendingCalls& CommState::pendingCalls() {
  if (!pending_) {
    pending_ = orFail([&] { return std::make_shared<PendingCalls>(*this); });
  }
  hasPending_ = true;
  return *pending_;
}

bool CommState::runUnlessRanksDiffer(const detail::Arguments& arguments) try {
  return run(arguments);
} catch (const Error& error) {
  if (error.code() != ErrorCode::mismatch || hasFailed()) {
    throw;
  }
  return false;
}

void CommState::moveMessages() const {
  // On a revoked communicator, each probe would raise an error.
  if (int found = 0; !isRevoked(comm_.handle)) {
    PMPI_Iprobe((comm_.rank + 1) % comm_.size, kUnlikelyTag, comm_.handle, &found,
                MPI_STATUS_IGNORE);
  }
}

void CommState::abortIfRevoked() {
  if (isRevoked(comm_.handle)) {
    team().abort();
  }
}

std::span<size_t> CommState::lists() {
  lists_.resize(4 * comm_.count());
  return lists_;
}

const detail::Counts* CommState::listCounts(const ReductionCall& call) {
  const std::span<size_t> list = orFail([&] { return lists(); }).first(comm_.count());
  for (size_t rank = 0; rank < list.size(); ++rank) {
    list[rank] = static_cast<size_t>(call.call.send.counts[rank]);
  }
  counts_.in = list;
  return &counts_;
}

}  // namespace allfold::preload
