#include "mpi/network.h"

#include "comm/adapter.h"
#include "mpi/fibers.h"
#include "mpi/status.h"
#include "mpi/transport.h"

namespace allfold::detail {
namespace {

int rankIn(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int sizeOfComm(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

decltype(WaitPolicy::assist) assistAtThisLevel() {
  return mpiThreadLevel() == MPI_THREAD_MULTIPLE ? nullptr : driveFibers;
}

/// Tells all other ranks that the set-up has failed here, without a transport and without
/// allocating.
void reportFailedSetUp(PrivateComm& comm) noexcept {
  comm.markFailed();
  for (int peer = 0, rank = rankIn(comm.get()); peer < sizeOfComm(comm.get()); ++peer) {
    if (peer != rank) {
      comm.sendRank({0, peer, PrivateComm::kFirstChannel, 0, 0}, MessageKind::failure, rank);
    }
  }
}

class MpiNetwork final : public Network {
 public:
  explicit MpiNetwork(MPI_Comm own) : Network(rankIn(own), sizeOfComm(own)) {
    std::vector<Card> all;
    all.reserve(static_cast<size_t>(size()));
    for (int peer = 0; peer < size(); ++peer) {
      all.push_back({0, peer, PrivateComm::kFirstChannel, 0, 0});
    }
    comm_ = std::make_shared<PrivateComm>(own);
    try {
      setUp_ = makeMpiTransport(comm_, all, rank(), {true, false});
    } catch (...) {
      comm_->markFailed();  // Keeps `own` from being freed, since the caller still owns it.
      throw;
    }
  }

  decltype(WaitPolicy::assist) assist() const override { return assistAtThisLevel(); }

  void allgather(void* all, size_t bytes, const WaitPolicy& policy) override {
    allgatherOver(*setUp_, all, bytes, policy);
  }

  // MPI's processor names are good enough to tell nodes apart, since only the splitting of messages
  // depends on the answer.
  void prepareForHosts(const WaitPolicy& policy) override {
    nodes_ = gatherFromAll(*this, policy, nodeDigest());
  }

  void abandonSetUp(int culprit) noexcept override { setUp_->abandon(culprit); }

  uint32_t openChannel() override { return comm_->openChannel(); }
  void closeChannel(uint32_t channel) noexcept override { comm_->closeChannel(channel); }

  std::unique_ptr<Transport> makeTransport(std::span<const Card> members, int rank,
                                           bool spansHosts) override {
    const auto isElsewhere = [&](const Card& member) {
      return nodes_[static_cast<size_t>(member.rank)] != nodes_[static_cast<size_t>(this->rank())];
    };
    return makeMpiTransport(comm_, members, rank,
                            {spansHosts, spansHosts && std::ranges::any_of(members, isElsewhere)});
  }

  void reportFailure(std::span<const Card> members, int rank) noexcept override {
    comm_->markFailed();
    for (const Card& member : members) {
      if (member.rank != this->rank()) {
        comm_->sendRank(member, MessageKind::failure, rank);
      }
    }
  }

 private:
  std::shared_ptr<PrivateComm> comm_;
  // Kept after the set-up, since destroying it would close the first communicator's channel.
  std::unique_ptr<Transport> setUp_;
  std::vector<uint64_t> nodes_;  // By rank: nodeDigest(). Empty if there is one host.
};

}  // namespace

std::shared_ptr<Network> makeMpiNetwork(MPI_Comm own) {
  return std::make_shared<MpiNetwork>(own);
}

Communicator setUpOverMpi(const Options& options, std::chrono::milliseconds defaultTimeout,
                          const std::function<MPI_Comm(const WaitPolicy&)>& makeOwn) {
  bool hasTried = false;
  MPI_Comm unowned = MPI_COMM_NULL;
  const auto makeOnce = [&](std::optional<std::chrono::milliseconds> timeout) {
    if (!std::exchange(hasTried, true)) {
      unowned =
          makeOwn({.timeout = timeout.value_or(defaultTimeout), .assist = assistAtThisLevel()});
    }
  };
  const auto connect = [&](Settings& settings) {
    settings.timeout = settings.timeout.value_or(defaultTimeout);
    makeOnce(settings.timeout);
    auto network = makeMpiNetwork(unowned);
    unowned = MPI_COMM_NULL;
    return network;
  };
  std::optional<Error> error;
  try {
    return Adapter::create(connect, options);
  } catch (...) {
    error = currentError();
  }
  try {  // Outside the catch block above, since waiting may switch fibers.
    makeOnce(options.timeout);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is an error already.
  }
  if (unowned != MPI_COMM_NULL) {
    PrivateComm comm(unowned);
    reportFailedSetUp(comm);
  }
  throw std::move(*error);
}

}  // namespace allfold::detail
