#include "p2p/routes.h"

#include "p2p/packed_pipe.h"
#include "shm/pipes.h"

namespace allfold::detail {
namespace {

class RoutedPipes final : public Pipes {
 public:
  RoutedPipes(const Topology& topology, HostGroup* host, Transport& network,
              std::chrono::milliseconds timeout, std::function<bool()> packs)
      : topology_(topology),
        packs_(std::move(packs)),
        rank_(network.rank()),
        near_(host != nullptr ? makeHostPipes(*host) : nullptr),
        far_(network.hasPipes() ? network.makePipes(timeout) : nullptr) {}

  std::unique_ptr<Pipe> open(int peer) override {
    const bool isNear = topology_.hostOf(peer) == topology_.hostOf(rank_);
    return isNear ? near_->open(peer) : withPacking(far_->open(peer), peer, packs_);
  }

  // This polls the network even if all ranks are on one host. Under MPI, that keeps the program's
  // own messages moving.
  int accept() override {
    const int peer = near_ ? near_->accept() : Error::kNoRank;
    return peer == Error::kNoRank && far_ ? far_->accept() : peer;
  }

  void check() override {
    if (near_) {
      near_->check();
    }
    if (far_) {
      far_->check();
    }
  }

 private:
  const Topology& topology_;
  std::function<bool()> packs_;
  int rank_;
  std::unique_ptr<Pipes> near_;
  std::unique_ptr<Pipes> far_;
};

}  // namespace

std::unique_ptr<Pipes> routePipes(const Topology& topology, HostGroup* host, Transport& network,
                                  std::chrono::milliseconds timeout, std::function<bool()> packs) {
  return std::make_unique<RoutedPipes>(topology, host, network, timeout, std::move(packs));
}

}  // namespace allfold::detail
