#include "mpi/channel.h"

#include <allfold/communicator.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/errors.h"
#include "mpi/status.h"

namespace allfold::detail {
namespace {

// A probe under MPICH fetches one message at most, and only the next probe sees it.
constexpr int kLooksForNextMessage = 2;

// The send buffers of sendRank(). They are static, because nobody waits for those sends to finish.
constinit std::array<std::atomic<Channel::Verdict>, Communicator::kMaxRanks> rankNumbers{};

// Only MPI_COMM_WORLD is sure to have MPI_TAG_UB. Every MPI allows the tags up to 32,767.
uint32_t greatestTag(MPI_Comm comm) {
  void* value = nullptr;
  int found = 0;
  MPI_Comm_get_attr(mpiHasWorld() ? MPI_COMM_WORLD : comm, MPI_TAG_UB, static_cast<void*>(&value),
                    &found);
  return found != 0 ? static_cast<uint32_t>(*static_cast<const int*>(value)) : 32'767;
}

}  // namespace

std::atomic<int> mpiSessions{0};

PrivateComm::PrivateComm(MPI_Comm comm) : comm_(comm) {
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  channelCount_ = greatestTag(comm) / kTagsPerChannel;
}

// The communicator is not freed while it has an unread message, which comes from a peer that gave
// up waiting for this rank. MPICH 5 would end the job in MPI_Comm_free.
PrivateComm::~PrivateComm() {
  if (mpiIsRunning() && !failed_.load() &&
      !probe(MPI_ANY_SOURCE, MPI_ANY_TAG, kLooksForNextMessage)) {
    MPI_Comm_free(&comm_);
  }
}

// Channels are handed out round-robin, so that a late report of a failure is unlikely to reach a
// new communicator on the same channel.
uint32_t PrivateComm::openChannel() {
  const std::scoped_lock lock(mutex_);
  if (openChannels_.size() == channelCount_) {
    throw Error(ErrorCode::system, "MPI has no tags for so many communicators");
  }
  while (!openChannels_.insert(nextChannel_).second) {
    nextChannel_ = (nextChannel_ + 1) % channelCount_;
  }
  return std::exchange(nextChannel_, (nextChannel_ + 1) % channelCount_);
}

void PrivateComm::closeChannel(uint32_t channel) noexcept {
  const std::scoped_lock lock(mutex_);
  openChannels_.erase(channel);
}

void PrivateComm::sendRank(const Card& to, MessageKind kind, int rank) const noexcept {
  if (!mpiIsRunning() || static_cast<size_t>(rank) >= rankNumbers.size()) {
    return;
  }
  auto& number = rankNumbers[static_cast<size_t>(rank)];
  number.store(rank, std::memory_order_relaxed);  // Relaxed: every store writes the same value.
  if (MPI_Request request = MPI_REQUEST_NULL;
      MPI_Isend(&number, sizeof(number), MPI_BYTE, to.rank, tagOf(to.channel, kind), comm_,
                &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

std::optional<int> PrivateComm::probe(int from, int tag, int looks) const noexcept {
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

void Channel::close() noexcept {
  if (!expectsLateMessages_.load()) {
    comm_->closeChannel(cardOf(rank_).channel);
  }
}

void Channel::send(const void* data, size_t bytes, int peer, MessageKind kind,
                   MPI_Request* request) const {
  checkMpi(MPI_Isend(data, static_cast<int>(bytes), MPI_BYTE, cardOf(peer).rank,
                     PrivateComm::tagOf(cardOf(peer).channel, kind), comm_->get(), request),
           "MPI_Isend");
}

void Channel::receive(void* data, size_t bytes, int peer, MessageKind kind,
                      MPI_Request* request) const {
  checkMpi(MPI_Irecv(data, static_cast<int>(bytes), MPI_BYTE, cardOf(peer).rank, ownTag(kind),
                     comm_->get(), request),
           "MPI_Irecv");
}

int Channel::peerAt(int mpiRank) const noexcept {
  return static_cast<int>(std::ranges::find(members_, mpiRank, &Card::rank) - members_.begin());
}

bool Channel::hasPacketFrom(int peer) const noexcept {
  return comm_->probe(cardOf(peer).rank, ownTag(MessageKind::packet), 1).has_value();
}

int Channel::senderOfAnyPacket() const noexcept {
  const std::optional<int> sender = comm_->probe(MPI_ANY_SOURCE, ownTag(MessageKind::packet), 1);
  const int peer = sender ? peerAt(*sender) : Error::kNoRank;
  return std::cmp_less(peer, members_.size()) ? peer : Error::kNoRank;
}

void Channel::expectLateMessages() noexcept {
  comm_->markFailed();
  expectsLateMessages_.store(true);
}

void Channel::tellAll(MessageKind kind, int rank) const noexcept {
  for (const Card& member : members_) {
    if (&member != &cardOf(rank_)) {
      comm_->sendRank(member, kind, rank);
    }
  }
}

// Returns whether the channel had failed before.
bool Channel::markFailed() noexcept {
  expectLateMessages();
  return failed_.exchange(true);
}

void Channel::reportFailure(int culprit) noexcept {
  if (!markFailed()) {
    tellAll(MessageKind::failure, culprit);
  }
}

void Channel::checkForFailure() {
  const int tag = ownTag(MessageKind::failure);
  const std::scoped_lock lock(reportMutex_);
  if (const std::optional<int> sender = comm_->probe(MPI_ANY_SOURCE, tag, 1)) {
    Verdict culprit = -1;
    MPI_Recv(&culprit, sizeof(culprit), MPI_BYTE, *sender, tag, comm_->get(), MPI_STATUS_IGNORE);
    raiseFailure(peerAt(*sender), culprit);
  }
}

void Channel::sendBadVerdict(int peer, int culprit) const noexcept {
  comm_->sendRank(cardOf(peer), MessageKind::verdict, culprit);
}

void Channel::checkVerdict(int peer, Verdict verdict) {
  if (verdict != kSendWasGood) {
    raiseFailure(peer, verdict);
  }
}

void Channel::announceTimeout() const noexcept {
  tellAll(MessageKind::timeout, rank_);
}

bool Channel::hasAnnouncedTimeout(int peer) const noexcept {
  return comm_->probe(cardOf(peer).rank, ownTag(MessageKind::timeout), kLooksForNextMessage)
      .has_value();
}

// The rank that failed first has told all the others, so this one need not.
void Channel::raiseFailure(int sender, int culprit) {
  markFailed();
  throw failureOf(culprit >= 0 && std::cmp_less(culprit, members_.size()) ? culprit : sender);
}

}  // namespace allfold::detail
