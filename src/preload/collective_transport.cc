#include "preload/collective_transport.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "mpi/status.h"
#include "preload/next.h"
#include "preload/revocation.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;
using detail::Message;

constexpr size_t kLengthBytes = sizeof(uint64_t);

/// The most that this rank has in either direction of the communicator's topology.
size_t neighborsIn(const ProgramComm& comm) {
  int topology = MPI_UNDEFINED;
  int in = 0;
  int out = 0;
  checkMpi(PMPI_Topo_test(comm.handle, &topology), "MPI_Topo_test");
  if (topology == MPI_CART) {
    PMPI_Cartdim_get(comm.handle, &in);
    in *= 2;
  } else if (topology == MPI_GRAPH) {
    PMPI_Graph_neighbors_count(comm.handle, comm.rank, &in);
  } else if (topology == MPI_DIST_GRAPH) {
    int weighted = 0;
    PMPI_Dist_graph_neighbors_count(comm.handle, &in, &out, &weighted);
  }
  return static_cast<size_t>(std::max(in, out));
}

}  // namespace

/// One direction of a batch: for each peer, a datatype that lists its messages.
class CollectiveTransport::Side {
 public:
  explicit Side(size_t size) : counts(size), types(size, MPI_BYTE) {}
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  ~Side() { clear(); }

  /// The types count from here. MPI_BOTTOM on both sides would look like one buffer in place.
  void* origin() { return this; }

  /// On a communicator with a topology, Open MPI's MPI_Ialltoallw reads a datatype for each of the
  /// rank's `neighbors`. There may be more of those than there are ranks.
  void describe(std::span<const Message> messages, size_t neighbors) {
    clear();
    types.resize(std::max(types.size(), neighbors), MPI_BYTE);
    order_.clear();
    for (const Message& message : messages) {
      order_.push_back(&message);
    }
    std::ranges::sort(order_, {}, [](const Message* one) { return std::tuple(one->peer, one); });
    for (auto next = order_.begin(); next != order_.end();) {
      const int peer = (*next)->peer;
      lengths_.clear();
      offsets_.clear();
      for (; next != order_.end() && (*next)->peer == peer; ++next) {
        lengths_.push_back(static_cast<int>((*next)->bytes));
        offsets_.push_back(static_cast<MPI_Aint>(reinterpret_cast<uintptr_t>((*next)->data) -
                                                 reinterpret_cast<uintptr_t>(origin())));
      }
      MPI_Datatype& type = types[static_cast<size_t>(peer)];
      checkMpi(PMPI_Type_create_hindexed(static_cast<int>(lengths_.size()), lengths_.data(),
                                         offsets_.data(), MPI_BYTE, &type),
               "MPI_Type_create_hindexed");
      counts[static_cast<size_t>(peer)] = 1;
      checkMpi(PMPI_Type_commit(&type), "MPI_Type_commit");
    }
  }

  void clear() noexcept {
    for (size_t peer = 0; peer < counts.size(); ++peer) {
      if (std::exchange(counts[peer], 0) != 0 && detail::mpiIsRunning()) {
        PMPI_Type_free(&types[peer]);
      }
      types[peer] = MPI_BYTE;
    }
  }

  std::vector<int> counts;
  std::vector<MPI_Datatype> types;

 private:
  std::vector<const Message*> order_;
  std::vector<int> lengths_;
  std::vector<MPI_Aint> offsets_;
};

/// MPI reads all of this until the collective has ended.
class CollectiveTransport::Batch {
 public:
  explicit Batch(size_t size) : out(size), in(size), zeros(size) {}

  Side out;
  Side in;
  std::vector<int> zeros;
  MPI_Request request = MPI_REQUEST_NULL;
};

CollectiveTransport::CollectiveTransport(const ProgramComm& comm)
    : Transport(comm.rank, comm.size), comm_(&comm) {}

CollectiveTransport::~CollectiveTransport() = default;

void CollectiveTransport::post(std::span<const Message> sends, std::span<const Message> receives) {
  if (receives.empty() || !receives.front().selfSized) {
    start(sends, receives);
    return;
  }
  // Every rank has such a batch now. The second half of each list is for the lengths.
  const auto hold = [](std::vector<Message>& held, std::span<const Message> messages) {
    held.assign(messages.begin(), messages.end());
    for (const Message& message : messages) {
      held.push_back({message.peer, message.data, kLengthBytes});
    }
    return std::span(held).last(messages.size());
  };
  start(hold(heldSends_, sends), hold(heldReceives_, receives));
  heldSends_.resize(sends.size());
  heldReceives_.resize(receives.size());
}

bool CollectiveTransport::test() {
  if (!retire()) {
    return false;
  }
  if (heldReceives_.empty()) {
    return true;
  }
  for (Message& message : heldReceives_) {
    message.readLength();
  }
  start(heldSends_, heldReceives_);
  heldReceives_.clear();
  return retire();
}

void CollectiveTransport::start(std::span<const Message> sends, std::span<const Message> receives) {
  std::unique_ptr<Batch>& place = batches_[posted_ % batches_.size()];
  if (!place) {
    place = std::make_unique<Batch>(comm_->count());
  }
  Batch& batch = *place;
  const size_t neighbors = neighborsIn(*comm_);
  batch.out.describe(sends, neighbors);
  batch.in.describe(receives, neighbors);
  if (check_) {
    check_();
  }
  const auto call = [&](auto function, auto... request) {
    checkMpi(function(batch.out.origin(), batch.out.counts.data(), batch.zeros.data(),
                      batch.out.types.data(), batch.in.origin(), batch.in.counts.data(),
                      batch.zeros.data(), batch.in.types.data(), comm_->handle, request...),
             "MPI_Alltoallw");
  };
  comm_->besideDuplication ? call(ALLFOLD_MPIS(Alltoallw))
                           : call(ALLFOLD_MPIS(Ialltoallw), &batch.request);
  ++posted_;
}

bool CollectiveTransport::retire() {
  Batch& batch = *batches_[retired_ % batches_.size()];
  int done = 0;
  checkMpi(ALLFOLD_MPIS(Test)(&batch.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  if (done != 0) {
    batch.out.clear();
    batch.in.clear();
    ++retired_;
  }
  return done != 0;
}

void CollectiveTransport::progress() {
  int found = 0;
  if (!onWorkerThread && !isRevoked(comm_->handle)) {  // There, each probe would be an error.
    PMPI_Iprobe((rank() + 1) % size(), kUnlikelyTag, comm_->handle, &found, MPI_STATUS_IGNORE);
  }
}

// A collective cannot be cancelled, and the other ranks cannot be told.
bool CollectiveTransport::abandon(int /*culprit*/) noexcept {
  const bool quiet = retired_ == posted_;
  for (; retired_ < posted_; ++retired_) {
    std::ignore = batches_[retired_ % batches_.size()].release();
  }
  return quiet;
}

}  // namespace allfold::preload
