#include "mpi/private_comm.h"

#include <allfold/communicator.h>

#include <array>
#include <numeric>

#include "mpi/status.h"

namespace allfold::detail {
namespace {

constexpr int kFailureTag = 1;
constexpr int kVerdictTag = 2;
constexpr int kTimeoutTag = 3;

// A probe under MPICH fetches one message at most, and only the next probe sees it.
constexpr int kLooksForNextMessage = 2;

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
  if (const std::optional<int> sender = senderOf(kFailureTag, 1)) {
    int16_t culprit = -1;
    MPI_Recv(&culprit, 1, MPI_INT16_T, *sender, kFailureTag, comm_, MPI_STATUS_IGNORE);
    raiseFailure(*sender, culprit);
  }
}

void PrivateComm::startVerdict(int peer, MPI_Request* request) {
  checkMpi(MPI_Isend(&kSendWasGood, 1, MPI_INT16_T, peer, kVerdictTag, comm_, request),
           "MPI_Isend");
}

void PrivateComm::sendBadVerdict(int peer, int culprit) noexcept {
  sendReport(peer, kVerdictTag, culprit);
}

void PrivateComm::receiveVerdict(int peer, Verdict* verdict, MPI_Request* request) {
  checkMpi(MPI_Irecv(verdict, 1, MPI_INT16_T, peer, kVerdictTag, comm_, request), "MPI_Irecv");
}

void PrivateComm::checkVerdict(int peer, Verdict verdict) {
  if (verdict != kSendWasGood) {
    raiseFailure(peer, verdict);
  }
}

void PrivateComm::announceTimeout() noexcept {
  for (int peer = 0; peer < size_ && mpiIsRunning(); ++peer) {
    sendReport(peer, kTimeoutTag, rank_);
  }
}

bool PrivateComm::hasAnnouncedTimeout(int peer) const noexcept {
  return senderOf(kTimeoutTag, kLooksForNextMessage, peer).has_value();
}

void PrivateComm::sendReport(int peer, int tag, int culprit) noexcept {
  if (MPI_Request request = MPI_REQUEST_NULL;
      peer != rank_ && size_ <= Communicator::kMaxRanks &&
      MPI_Isend(&kRankNumbers[static_cast<size_t>(culprit)], 1, MPI_INT16_T, peer, tag, comm_,
                &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

// The rank that failed first has told all the others, so this one need not.
void PrivateComm::raiseFailure(int sender, int culprit) {
  markFailed();
  throw failureOf(culprit >= 0 && culprit < size_ ? culprit : sender);
}

std::optional<int> PrivateComm::senderOf(int tag, int looks, int from) const {
  for (int look = 0; look < looks && mpiIsRunning(); ++look) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(from, tag, comm_, &found, &status);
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
