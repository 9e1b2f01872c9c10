#include "mpi/private_comm.h"

#include <allfold/communicator.h>

#include <array>
#include <numeric>

#include "mpi/status.h"

namespace allfold::detail {
namespace {

constexpr int kFailureTag = 1;
constexpr int kAbandonedSendTag = 2;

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
  throwIfReported(kFailureTag);
}

void PrivateComm::reportAbandonedSend(int peer, int culprit) noexcept {
  sendReport(peer, kAbandonedSendTag, culprit);
}

void PrivateComm::checkForAbandonedSend() {
  for (int look = 0; look < 2; ++look) {  // The first may only fetch it.
    throwIfReported(kAbandonedSendTag);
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

void PrivateComm::throwIfReported(int tag) {
  int found = 0;
  MPI_Status status;
  if (mpiIsRunning()) {
    MPI_Iprobe(MPI_ANY_SOURCE, tag, comm_, &found, &status);
  }
  if (found != 0) {
    markFailed();
    int16_t culprit = -1;
    MPI_Recv(&culprit, 1, MPI_INT16_T, status.MPI_SOURCE, tag, comm_, MPI_STATUS_IGNORE);
    throw failureOf(culprit >= 0 && culprit < size_ ? culprit : status.MPI_SOURCE);
  }
}

// From a peer that gave up waiting for this rank. MPICH 5 would end the job in MPI_Comm_free.
bool PrivateComm::hasUnreadMessage() const {
  int found = 0;
  for (int look = 0; look < 2 && found == 0; ++look) {  // The first may only fetch it.
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, MPI_STATUS_IGNORE);
  }
  return found != 0;
}

}  // namespace allfold::detail
