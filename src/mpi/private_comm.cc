#include "mpi/private_comm.h"

#include <allfold/communicator.h>

#include <array>
#include <numeric>

#include "mpi/status.h"

namespace allfold::detail {
namespace {

constexpr int kFailureTag = 1;
constexpr int kAbandonedSendTag = 2;

// A probe under MPICH fetches one message at most, and only the next probe sees it.
constexpr int kLooksForNextMessage = 2;
constexpr int kLooksAfterFailure = 64;

// Nobody waits for a report to be sent, so its buffer must last for ever.
constexpr auto kRankNumbers = [] {
  std::array<int16_t, Communicator::kMaxRanks> numbers{};
  std::iota(numbers.begin(), numbers.end(), int16_t{0});
  return numbers;
}();

}  // namespace

std::atomic<int> mpiSessions{0};

PrivateComm::PrivateComm(MPI_Comm comm) : comm_(comm) {
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank_);
  MPI_Comm_size(comm, &size_);
}

// After a failure late messages may still come, and would land in the next communicator that MPI
// gives this one's context to.
PrivateComm::~PrivateComm() {
  if (mpiIsRunning() && !failed_.load() && !hasUnreadMessage()) {
    MPI_Comm_free(&comm_);
  }
}

void PrivateComm::reportFailure(int culprit) noexcept {
  if (failed_.exchange(true) || !mpiIsRunning()) {
    return;
  }
  for (int peer = 0; peer < size_; ++peer) {
    sendReport(peer, kFailureTag, culprit);
  }
}

void PrivateComm::checkForFailure() {
  throwIfReported(kFailureTag, 1);
}

void PrivateComm::reportAbandonedSend(int peer, int culprit) noexcept {
  sendReport(peer, kFailureTag, culprit);  // reportFailure() may have left that to another rank.
  sendReport(peer, kAbandonedSendTag, culprit);
}

// A failure alone is no reason to throw: the peer may have finished this call first.
void PrivateComm::checkForAbandonedSend() {
  if (senderOf(kFailureTag, kLooksForNextMessage)) {
    throwIfReported(kAbandonedSendTag, kLooksAfterFailure);
  }
}

void PrivateComm::sendReport(int peer, int tag, int culprit) noexcept {
  if (MPI_Request request = MPI_REQUEST_NULL;
      peer != rank_ && size_ <= Communicator::kMaxRanks &&
      MPI_Isend(&kRankNumbers[static_cast<size_t>(culprit)], 1, MPI_INT16_T, peer, tag, comm_,
                &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

void PrivateComm::throwIfReported(int tag, int looks) {
  if (const std::optional<int> sender = senderOf(tag, looks)) {
    markFailed();
    int16_t culprit = -1;
    MPI_Recv(&culprit, 1, MPI_INT16_T, *sender, tag, comm_, MPI_STATUS_IGNORE);
    throw failureOf(culprit >= 0 && culprit < size_ ? culprit : *sender);
  }
}

std::optional<int> PrivateComm::senderOf(int tag, int looks) const {
  for (int look = 0; look < looks && mpiIsRunning(); ++look) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, comm_, &found, &status);
    if (found != 0) {
      return status.MPI_SOURCE;
    }
  }
  return std::nullopt;
}

// From a peer that gave up waiting for this rank. MPICH 5 would end the job in MPI_Comm_free.
bool PrivateComm::hasUnreadMessage() const {
  return senderOf(MPI_ANY_TAG, kLooksForNextMessage).has_value();
}

}  // namespace allfold::detail
