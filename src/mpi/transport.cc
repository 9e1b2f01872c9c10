#include "mpi/transport.h"

#include <algorithm>
#include <climits>
#include <vector>

#include "base/scratch.h"
#include "base/settings.h"
#include "mpi/collective.h"
#include "mpi/fibers.h"
#include "mpi/private_comm.h"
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

// Only the size of messages depends on it, so the nodes' names are proof enough.
bool spansNodes(MPI_Comm comm, uint64_t* bits, Scratch& memory, const WaitPolicy& policy) {
  bits[0] = nodeDigest();
  bits[1] = ~bits[0];
  runCollective("MPI_Iallreduce", memory, policy, [&](MPI_Request* request) {
    return PMPI_Iallreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, comm, request);
  });
  return (bits[0] & bits[1]) != 0;
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(int rank, int size, const std::function<MPI_Comm()>& makePrivate, Scratch& memory,
               const WaitPolicy& policy)
      : Transport(rank, size),
        comm_(makePrivate()),
        spansNodes_(
            spansNodes(comm_.get(), reinterpret_cast<uint64_t*>(memory.data()), memory, policy)),
        culprit_(rank) {}

  ~MpiTransport() override {
    if (interrupted_.load()) {
      reportFailure(rank());
    }
  }

  std::string_view name() const override { return "MPI"; }
  void setIdle() override { idle_ = true; }
  decltype(WaitPolicy::assist) assist() const override { return setUpPolicy({}).assist; }

  std::unique_ptr<Driver> makeDriver(WaitPolicy& policy,
                                     const std::function<void()>& work) override {
    return assist() != nullptr ? makeFiber(policy, work) : nullptr;
  }

  // Every rank has just been heard from, so a blocking call needs no timeout.
  std::unique_ptr<Transport> split(const Subgroup& subgroup, const Settings& settings) override {
    requireRunningMpi();
    const auto size = static_cast<int>(subgroup.members.size());
    return makeMpiTransport(subgroup.rank, size, setUpPolicy(settings.timeout), [&] {
      subgroup.exchange(nullptr, nullptr, 0);
      MPI_Comm made = MPI_COMM_NULL;
      checkMpi(MPI_Comm_split(comm_.get(), subgroup.members.front(), subgroup.rank, &made),
               "MPI_Comm_split");
      return made;
    });
  }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    requireRunningMpi();
    Batch& batch = batches_[posted_++ % batches_.size()];
    batch.requests.clear();
    batch.peers.clear();
    batch.sends = {};
    batch.receivesData = false;
    for (const Message& message : receives) {
      if (message.selfSized) {
        unsized_.push_back(message);
        start(MPI_Irecv, batch, message, 0, message.bytes);
      } else {
        batch.receivesData = true;
        startInParts(MPI_Irecv, batch, message);
      }
    }
    batch.sends = {batch.requests.size(), INT_MAX};  // In case one of them throws.
    for (const Message& message : sends) {
      startInParts(MPI_Isend, batch, message);
    }
    batch.sends.count = batch.requests.size() - batch.sends.offset;
  }

  bool test() override {
    Batch& batch = oldest();
    // Receives are first in the batch. A peer's send may not end until its second part is received.
    if (!unsized_.empty()) {
      if (!finished(batch, unsized_.size())) {
        return false;
      }
      for (const Message& message : unsized_) {
        Message whole = message;
        whole.readLength();
        start(MPI_Irecv, batch, message, partSizeOf(whole), whole.bytes);
      }
      unsized_.clear();
    }
    const bool done = finished(batch, batch.requests.size());
    if (done && batch.receivesData) {
      comm_.checkForAbandonedSend();
    }
    retired_ += done ? 1 : 0;
    return done;
  }

  int awaited() override {
    if (++rests_ % kRestsPerCheck == 0) {
      comm_.checkForFailure();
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
    comm_.checkForFailure();
    Transport::nap(limit);
  }

  void progress() override { comm_.checkForFailure(); }

  // Otherwise the next call, or the destructor, tells the others.
  void interrupt() noexcept override {
    interrupted_.store(true);
    if (!idle_ && mayCallMpi()) {
      reportFailure(rank());
    }
  }

  void blame(int culprit) noexcept override { culprit_ = culprit; }

  bool abandon() noexcept override {
    reportFailure(culprit_);
    bool quiet = true;
    for (; retired_ < posted_ && mpiIsRunning(); ++retired_) {
      Batch& batch = oldest();
      for (size_t index = 0; index < batch.requests.size(); ++index) {
        MPI_Request& request = batch.requests[index];
        int done = request == MPI_REQUEST_NULL ? 1 : 0;
        const bool isSend =
            index >= batch.sends.offset && index < batch.sends.offset + batch.sends.count;
        // Open MPI cannot cancel a send, and MPICH may crash in the attempt.
        if (done == 0 && !isSend) {
          MPI_Cancel(&request);
        }
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (done == 0) {
          MPI_Request_free(&request);
          quiet = false;
          if (isSend) {
            comm_.reportAbandonedSend(batch.peers[index], culprit_);
          }
        }
      }
    }
    return quiet;
  }

 private:
  static constexpr unsigned kRestsPerCheck = 64;  // So that short waits never pay for one.

  struct Batch {
    std::vector<MPI_Request> requests;
    std::vector<int> peers;
    Slice sends{};              // Among the requests.
    bool receivesData = false;  // A handshake comes from a buffer that its sender never reuses.
  };

  void reportFailure(int culprit) noexcept {
    idle_ ? comm_.markFailed() : comm_.reportFailure(culprit);
  }

  Batch& oldest() { return batches_[retired_ % batches_.size()]; }

  // Open MPI's TCP path sends up to 64 KiB, less its headers, without a handshake. Two such
  // messages take less time than one that is a little longer. And in a stream, handshakes wait
  // behind the data that goes the other way, which leaves a link between nodes idle for a third of
  // the time.
  size_t partSizeOf(const Message& message) const {
    constexpr size_t kEager = 63 * kKiB;
    return (message.streamed && spansNodes_) || message.bytes <= 2 * kEager ? kEager
                                                                            : message.bytes;
  }

  template <typename Function>
  void start(Function function, Batch& batch, const Message& message, size_t from, size_t to) {
    if (from < to) {
      batch.peers.push_back(message.peer);
      checkMpi(function(message.data + from, static_cast<int>(to - from), MPI_BYTE, message.peer,
                        PrivateComm::kDataTag, comm_.get(),
                        &batch.requests.emplace_back(MPI_REQUEST_NULL)),
               "starting an MPI message");
    }
  }

  template <typename Function>
  void startInParts(Function function, Batch& batch, const Message& message) {
    const size_t step = partSizeOf(message);
    for (size_t from = 0; from < message.bytes; from += step) {
      start(function, batch, message, from, std::min(from + step, message.bytes));
    }
  }

  static bool finished(Batch& batch, size_t requests) {
    int done = 0;
    checkMpi(
        MPI_Testall(static_cast<int>(requests), batch.requests.data(), &done, MPI_STATUSES_IGNORE),
        "MPI_Testall");
    return done != 0;
  }

  PrivateComm comm_;
  std::array<Batch, kMaxBatches> batches_;
  std::vector<Message> unsized_;  // Receives whose length is not known yet.
  bool spansNodes_;
  int culprit_;
  bool idle_ = false;
  std::atomic<bool> interrupted_{false};  // Sequentially consistent: it is rarely touched.
  unsigned rests_ = 0;
  size_t posted_ = 0;
  size_t retired_ = 0;
};

}  // namespace

WaitPolicy setUpPolicy(std::optional<std::chrono::milliseconds> timeout) {
  return {.timeout = timeout.value_or(kDefaultTimeout),
          .assist = mpiThreadLevel() == MPI_THREAD_MULTIPLE ? nullptr : driveFibers};
}

std::unique_ptr<Transport> makeMpiTransport(int rank, int size, const WaitPolicy& policy,
                                            const std::function<MPI_Comm()>& makePrivate) {
  Scratch memory;
  memory.reserve(kCacheLineBytes);
  return std::make_unique<MpiTransport>(rank, size, makePrivate, memory, policy);
}

void reportFailedSetUp(MPI_Comm own, std::span<uint64_t, 2> memory, const WaitPolicy& policy) {
  PrivateComm comm(own);
  Scratch none;
  int rank = 0;
  MPI_Comm_rank(own, &rank);
  comm.reportFailure(rank);
  spansNodes(own, memory.data(), none, policy);
}

}  // namespace allfold::detail
