// fromMpi(): nonblocking point-to-point messages on a private communicator.
#include <allfold/mpi.h>

#include <algorithm>
#include <vector>

#include "base/digest.h"
#include "base/memory.h"
#include "base/message_queue.h"
#include "comm/adapter.h"
#include "mpi/collective.h"
#include "mpi/status.h"

namespace allfold {
namespace detail {
namespace {

bool allowsThreads() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE;
}

// Everything in the set-up is nonblocking, so that a rank that never arrives is a timeout.
MPI_Comm duplicate(MPI_Comm comm, const WaitPolicy& policy) {
  Scratch memory;
  auto* copy = reinterpret_cast<MPI_Comm*>(memory.reserve(kCacheLineBytes));
  runCollective("MPI_Comm_idup", memory, policy,
                [&](MPI_Request* request) { return MPI_Comm_idup(comm, copy, request); });
  MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
  return *copy;
}

// Only the size of messages depends on it, so the nodes' names are proof enough.
bool spansNodes(MPI_Comm comm, const WaitPolicy& policy) {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  checkMpi(MPI_Get_processor_name(name.data(), &length), "MPI_Get_processor_name");
  Scratch memory;
  auto* bits = reinterpret_cast<uint64_t*>(memory.reserve(kCacheLineBytes));
  bits[0] = digestOf(std::as_bytes(std::span(name.data(), static_cast<size_t>(length))));
  bits[1] = ~bits[0];
  runCollective("MPI_Iallreduce", memory, policy, [&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, comm, request);
  });
  return (bits[0] & bits[1]) != 0;
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm comm, int rank, int size, const WaitPolicy& policy)
      : Transport(rank, size),
        comm_(duplicate(comm, policy)),
        spansNodes_(spansNodes(comm_, policy)) {}

  ~MpiTransport() override {
    // After a failure late messages may still come, and would land in the next communicator that
    // MPI gives this one's context to.
    if (mpiIsRunning() && !abandoned_ && !hasUnreadMessage()) {
      MPI_Comm_free(&comm_);
    }
  }

  std::string_view name() const override { return "MPI"; }
  bool allowsBackgroundThread() const override { return allowsThreads(); }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    requireRunningMpi();
    Batch& batch = batches_[posted_++ % batches_.size()];
    batch.requests.clear();
    batch.peers.clear();
    for (const Message& message : receives) {
      if (message.selfSized) {
        unsized_.push_back(message);
        start(MPI_Irecv, batch, message, 0, message.bytes);
      } else {
        startInParts(MPI_Irecv, batch, message);
      }
    }
    for (const Message& message : sends) {
      startInParts(MPI_Isend, batch, message);
    }
  }

  bool test() override {
    Batch& batch = oldest();
    // Receives are first in the batch. A peer's send may not end until its second part is received.
    if (!unsized_.empty()) {
      if (!finished(batch, unsized_.size())) {
        return false;
      }
      for (const Message& message : unsized_) {
        PendingMessage whole{message};
        whole.readLength();
        start(MPI_Irecv, batch, message, partSizeOf(whole), whole.bytes);
      }
      unsized_.clear();
    }
    const bool done = finished(batch, batch.requests.size());
    retired_ += done ? 1 : 0;
    return done;
  }

  int awaited() override {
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

  void progress() override {
    int found = 0;  // Never: nothing is sent with this tag, so MPI has to look at the network.
    if (mpiIsRunning()) {
      MPI_Iprobe(MPI_ANY_SOURCE, kTag + 1, comm_, &found, MPI_STATUS_IGNORE);
    }
  }

  bool abandon() noexcept override {
    abandoned_ = true;
    bool quiet = true;
    for (; retired_ < posted_ && mpiIsRunning(); ++retired_) {
      for (MPI_Request& request : oldest().requests) {
        int done = request == MPI_REQUEST_NULL ? 1 : 0;
        if (done == 0) {
          MPI_Cancel(&request);
          MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        if (done == 0) {
          MPI_Request_free(&request);
          quiet = false;
        }
      }
    }
    return quiet;
  }

 private:
  static constexpr int kTag = 0;

  struct Batch {
    std::vector<MPI_Request> requests;
    std::vector<int> peers;
  };

  // From a peer that gave up waiting for this rank. MPICH 5 would end the job in MPI_Comm_free.
  bool hasUnreadMessage() const {
    int found = 0;
    for (int look = 0; look < 2 && found == 0; ++look) {  // The first may only fetch it.
      MPI_Iprobe(MPI_ANY_SOURCE, kTag, comm_, &found, MPI_STATUS_IGNORE);
    }
    return found != 0;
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
                        kTag, comm_, &batch.requests.emplace_back(MPI_REQUEST_NULL)),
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

  MPI_Comm comm_;
  std::array<Batch, kMaxBatches> batches_;
  std::vector<Message> unsized_;  // Receives whose length is not known yet.
  bool spansNodes_;
  bool abandoned_ = false;
  size_t posted_ = 0;
  size_t retired_ = 0;
};

}  // namespace
}  // namespace detail

Communicator fromMpi(MPI_Comm comm, const Options& options) {
  detail::requireRunningMpi();
  if (comm == MPI_COMM_NULL) {
    detail::refuse("fromMpi: the communicator is MPI_COMM_NULL");
  }
  int inter = 0;
  detail::checkMpi(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter");
  if (inter != 0) {
    detail::refuse("fromMpi: an intercommunicator is not supported");
  }
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  const auto connect = [&](const detail::Settings& settings) {
    detail::WaitPolicy policy;
    policy.timeout = settings.timeout.value_or(detail::kDefaultTimeout);
    policy.assist = detail::allowsThreads() ? nullptr : detail::driveFibers;
    return std::make_unique<detail::MpiTransport>(comm, rank, size, policy);
  };
  return detail::Adapter::create(connect, options);
}

}  // namespace allfold
