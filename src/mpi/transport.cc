#include "mpi/transport.h"

#include <algorithm>
#include <climits>
#include <vector>

#include "base/scratch.h"
#include "mpi/fibers.h"
#include "mpi/pipes.h"
#include "mpi/status.h"

namespace allfold::detail {
namespace {

/// Whether MPI can be called here, whatever the program's other threads are doing.
bool mayCallMpi() {
  if (!mpiIsRunning()) {
    return false;
  }
  int isMain = 0;
  MPI_Is_thread_main(&isMain);
  const int level = mpiThreadLevel();
  return level == MPI_THREAD_MULTIPLE || (level != MPI_THREAD_SERIALIZED && isMain != 0);
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(std::shared_ptr<PrivateComm> comm, std::span<const Card> members, int rank,
               MpiPlacement placement)
      : Transport(rank, static_cast<int>(members.size())),
        channel_(std::move(comm), members, rank),
        placement_(placement) {}

  ~MpiTransport() override {
    if (const int culprit = culprit_.load(); culprit != Error::kNoRank) {
      reportFailure(culprit);
    }
    channel_.close();
  }

  std::string_view name() const override { return "MPI"; }
  const Channel& channel() const { return channel_; }

  std::unique_ptr<Driver> makeDriver(WaitPolicy& policy,
                                     const std::function<void()>& work) override {
    return mpiThreadLevel() != MPI_THREAD_MULTIPLE ? makeFiber(policy, work) : nullptr;
  }

  bool hasPipes() const override { return true; }
  std::unique_ptr<Pipes> makePipes(std::chrono::milliseconds /*timeout*/) override {
    return makeMpiPipes(channel_);
  }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    requireRunningMpi();
    if (posted_ == retired_) {
      // Restart at the first batch, so that calls reuse memory that is already allocated and
      // cached.
      posted_ = retired_ = 0;
    }
    Batch& batch = batches_[posted_++ % batches_.size()];
    batch.requests.clear();
    batch.peers.clear();
    batch.sends = {};
    batch.verdictsFrom.clear();
    batch.verdictMemory.reserve(receives.size() * sizeof(Verdict));
    for (const Message& message : receives) {
      if (message.selfSized && message.capacity == 0) {
        unsized_.push_back(message);
        startReceive(batch, message, 0);
      } else {
        startInParts(&Channel::receive, batch, message);
      }
      if (!message.stable && !message.cheapToCopy && !message.followed) {
        batch.verdictsFrom.push_back(message.peer);
        channel_.receive(batch.verdicts() + batch.verdictsFrom.size() - 1, sizeof(Verdict),
                         message.peer, MessageKind::verdict, batch.addRequest(message.peer));
      }
    }
    // Reserve for the worst case: how many sends are unconfirmed at once depends on timing, and a
    // repeated call must not allocate.
    unconfirmed_.reserve(batches_.size() * sends.size());
    // Until the count is known, all later requests count as sends, in case starting one throws.
    batch.sends = {batch.requests.size(), INT_MAX};
    size_t copiedBytes = 0;
    for (const Message& message : sends) {
      copiedBytes += message.cheapToCopy ? message.bytes : 0;
    }
    std::byte* copy = batch.copies.reserve(copiedBytes);
    for (Message message : sends) {
      if (message.cheapToCopy) {
        std::memcpy(copy, std::exchange(message.data, copy), message.bytes);
        copy += message.bytes;
        message.stable = true;
      }
      const size_t first = batch.requests.size();
      startInParts(&Channel::send, batch, message);
      if (!message.stable) {
        const Slice parts{first, batch.requests.size() - first};
        if (!message.followed) {
          batch.addRequest(message.peer);  // For the verdict.
        }
        unconfirmed_.push_back({&batch, message.peer, parts, message.followed});
      }
    }
    batch.sends.count = batch.requests.size() - batch.sends.offset;
    confirmSends();
  }

  bool test() override {
    Batch& batch = oldest();
    // Once the first part of a message has told its length, post the receive for the rest, which
    // the peer's send may be waiting for. These first parts are the batch's first requests.
    if (!unsized_.empty()) {
      if (!finished(batch, {0, unsized_.size()})) {
        return false;
      }
      for (const Message& message : unsized_) {
        Message whole = message;
        whole.readLength();
        startReceive(batch, whole, partSizeOf(whole));
      }
      unsized_.clear();
    }
    confirmSends();
    if ((!unconfirmed_.empty() && unconfirmed_.front().batch == &batch) ||
        !finished(batch, {0, batch.requests.size()})) {
      return false;
    }
    for (size_t index = 0; index < batch.verdictsFrom.size(); ++index) {
      channel_.checkVerdict(batch.verdictsFrom[index], batch.verdicts()[index]);
    }
    ++retired_;
    return true;
  }

  int awaited() override {
    if (++rests_ % kRestsPerCheck == 0) {
      channel_.checkForFailure();
    }
    Batch& batch = oldest();
    for (size_t i = 0; i < batch.requests.size(); ++i) {
      int done = 0;
      checkMpi(MPI_Test(&batch.requests[i], &done, MPI_STATUS_IGNORE), "MPI_Test");
      if (done == 0) {
        return batch.peers[i];
      }
    }
    return Error::kNoRank;
  }

  void nap(Nanoseconds limit) override {
    channel_.checkForFailure();
    Transport::nap(limit);
  }

  // On one host, the preload runs calls on a worker thread at any MPI thread level. That thread
  // must not call MPI unless the level allows it.
  void progress() override {
    if (!isWorkerThread() || mayCallMpi()) {
      confirmSends();
      channel_.checkForFailure();
    }
  }

  // If this thread may not call MPI, the next call or the destructor reports the failure instead.
  void interrupt(int culprit) noexcept override {
    culprit_.store(culprit);
    if (placement_.spansHosts && mayCallMpi()) {
      reportFailure(culprit);
    }
  }

  void announceTimeout() noexcept override { channel_.announceTimeout(); }
  bool watches(int /*peer*/) noexcept override { return true; }
  bool hasAnnouncedTimeout(int peer) noexcept override {
    return channel_.hasAnnouncedTimeout(peer);
  }

  bool abandon(int culprit) noexcept override {
    reportFailure(culprit);
    for (size_t index = 0; index < unconfirmed_.size() && mpiIsRunning(); ++index) {
      channel_.sendBadVerdict(unconfirmed_[index].peer, culprit);
    }
    unconfirmed_.clear();
    cancelReceives();
    bool quiet = true;
    for (; retired_ < posted_ && mpiIsRunning(); ++retired_) {
      Batch& batch = oldest();
      for (MPI_Request& request : batch.requests) {
        int done = 0;
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (done == 0) {
          MPI_Request_free(&request);
          quiet = false;
          batch.verdictMemory.leak();
          batch.copies.leak();
        }
      }
    }
    return quiet;
  }

 private:
  // awaited() probes for failures only this often, so that short waits never pay for a probe.
  static constexpr unsigned kRestsPerCheck = 64;

  using Verdict = Channel::Verdict;

  struct Batch {
    std::vector<MPI_Request> requests;
    std::vector<int> peers;  // The peer of each request.
    Slice sends{};           // The range of `requests` that belongs to sends.
    std::vector<int> verdictsFrom;
    Scratch verdictMemory;
    Scratch copies;

    Verdict* verdicts() const { return reinterpret_cast<Verdict*>(verdictMemory.data()); }

    MPI_Request* addRequest(int peer) {
      peers.push_back(peer);
      return &requests.emplace_back(MPI_REQUEST_NULL);
    }
  };

  /// A send that has not been seen to complete. The request after its parts is for its verdict. A
  /// send that is Message::followed has none, since the next verdict to that peer covers it.
  struct Unconfirmed {
    Batch* batch;
    int peer;
    Slice parts;
    bool followed;
  };

  // Sends the verdict for each completed send. A verdict waits only for earlier ones to the same
  // peer. Waiting for those to other peers could deadlock.
  void confirmSends() {
    const auto end = unconfirmed_.end();
    auto kept = unconfirmed_.begin();
    for (auto send = kept; send != end; ++send) {
      if (std::ranges::find(unconfirmed_.begin(), kept, send->peer, &Unconfirmed::peer) != kept ||
          !finished(*send->batch, send->parts)) {
        *kept++ = *send;
      } else if (!send->followed) {
        channel_.send(&Channel::kSendWasGood, sizeof(Verdict), send->peer, MessageKind::verdict,
                      &send->batch->requests[send->parts.offset + send->parts.count]);
      }
    }
    unconfirmed_.erase(kept, end);
  }

  // Cancels the newest receive first. Otherwise the message for a cancelled receive could match a
  // later, shorter one, and Open MPI may write beyond that one's end. Sends are not cancelled: Open
  // MPI cannot do it, and MPICH may crash in the attempt.
  void cancelReceives() noexcept {
    for (size_t number = posted_; number > retired_ && mpiIsRunning();) {
      Batch& batch = batches_[--number % batches_.size()];
      for (size_t index = batch.requests.size(); index-- > 0;) {
        const bool isSend =
            index >= batch.sends.offset && index < batch.sends.offset + batch.sends.count;
        if (!isSend && batch.requests[index] != MPI_REQUEST_NULL) {
          MPI_Cancel(&batch.requests[index]);
        }
      }
    }
  }

  void reportFailure(int culprit) noexcept {
    if (placement_.spansHosts) {
      channel_.reportFailure(culprit);
    }
  }

  Batch& oldest() { return batches_[retired_ % batches_.size()]; }

  // The size of the MPI messages into which `message` is split. Open MPI's TCP path sends up to 64
  // KiB, less its headers, eagerly. Two eager messages take less time than one slightly longer
  // rendezvous. Streams between nodes are split too, because a rendezvous waits behind the data
  // that goes the other way, which leaves the link idle for a third of the time.
  size_t partSizeOf(const Message& message) const {
    constexpr size_t kEager = 63 * kKiB;
    const size_t bytes = std::max(message.bytes, message.capacity);
    return (message.streamed && placement_.spansNodes) || bytes <= 2 * kEager ? kEager : bytes;
  }

  void startReceive(Batch& batch, const Message& message, size_t from) {
    if (from < message.bytes) {
      channel_.receive(message.data + from, message.bytes - from, message.peer, MessageKind::data,
                       batch.addRequest(message.peer));
    }
  }

  // With a Message::capacity, the receiver posts receives for all of it, so the parts beyond the
  // message's end are sent empty.
  template <typename Function>
  void startInParts(Function function, Batch& batch, const Message& message) {
    const size_t step = partSizeOf(message);
    for (size_t from = 0; from < std::max(message.bytes, message.capacity); from += step) {
      (channel_.*function)(message.data + from, std::clamp(message.bytes, from, from + step) - from,
                           message.peer, MessageKind::data, batch.addRequest(message.peer));
    }
  }

  static bool finished(Batch& batch, Slice requests) {
    int done = 0;
    checkMpi(MPI_Testall(static_cast<int>(requests.count), batch.requests.data() + requests.offset,
                         &done, MPI_STATUSES_IGNORE),
             "MPI_Testall");
    return done != 0;
  }

  Channel channel_;
  MpiPlacement placement_;
  std::array<Batch, kMaxBatches> batches_;
  std::vector<Message> unsized_;          // Receives whose length is not known yet.
  std::vector<Unconfirmed> unconfirmed_;  // In the order of posting.
  std::atomic<int> culprit_{
      Error::kNoRank};  // Set by interrupt(). Sequentially consistent: it is rarely touched.
  unsigned rests_ = 0;
  size_t posted_ = 0;
  size_t retired_ = 0;
};

}  // namespace

std::unique_ptr<Transport> makeMpiTransport(std::shared_ptr<PrivateComm> comm,
                                            std::span<const Card> members, int rank,
                                            MpiPlacement placement) {
  return std::make_unique<MpiTransport>(std::move(comm), members, rank, placement);
}

void startCardExchange(Transport& transport, std::span<Card> cards,
                       std::span<MPI_Request> requests) {
  const Channel& channel = dynamic_cast<MpiTransport&>(transport).channel();
  const Card& own = cards[static_cast<size_t>(transport.rank())];
  for (size_t peer = 0; peer < cards.size(); ++peer) {
    if (&cards[peer] != &own) {
      const auto rank = static_cast<int>(peer);
      channel.receive(&cards[peer], sizeof(Card), rank, MessageKind::card, &requests[2 * peer]);
      channel.send(&own, sizeof(Card), rank, MessageKind::card, &requests[2 * peer + 1]);
    }
  }
}

}  // namespace allfold::detail
