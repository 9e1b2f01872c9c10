// A group's network. It starts on torch's gloo backend, and moves to a Gloo of allfold's own if all
// ranks can: that one the calling thread drives, with no tensors and no other thread in between.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "base/network.h"
#include "base/settings.h"
#include "gloo_transport.h"

namespace allfold::pytorch {

class GroupTransport final : public detail::Transport {
 public:
  explicit GroupTransport(std::shared_ptr<TorchTransport> torchs)
      : Transport(torchs->rank(), torchs->size()), torchs_(std::move(torchs)) {}

  /// Collective, before any other thread knows `communicator`, which runs on this network.
  void connectOwnGloo(Communicator& communicator, const detail::Settings& settings);

  bool hasLostPeer() { return torchs_->hasLostPeer(); }

  std::string_view name() const override { return current().name(); }
  bool buffersSends() const override { return current().buffersSends(); }
  bool connectsOnDemand() const override { return current().connectsOnDemand(); }
  std::string listen(int peer, bool watches) override { return current().listen(peer, watches); }
  void connect(std::span<const detail::PeerAddress> peers,
               const detail::WaitPolicy& policy) override {
    current().connect(peers, policy);
  }
  void confirmConnections() override { current().confirmConnections(); }
  void post(std::span<const detail::Message> sends,
            std::span<const detail::Message> receives) override {
    current().post(sends, receives);
  }
  bool test() override { return current().test(); }
  int awaited() override { return current().awaited(); }
  int firstLost() override { return torchs_->firstLost(); }
  int reportedCulprit() noexcept override { return current().reportedCulprit(); }
  void nap(detail::Nanoseconds limit) override;
  void progress() override;
  void setTimeout(std::chrono::milliseconds timeout) override { current().setTimeout(timeout); }
  void interrupt() noexcept override { current().interrupt(); }
  void announceTimeout() noexcept override { torchs_->announceTimeout(); }
  bool watches(int peer) noexcept override { return torchs_->watches(peer); }
  bool hasAnnouncedTimeout(int peer) noexcept override {
    return torchs_->hasAnnouncedTimeout(peer);
  }
  bool abandon(int culprit) noexcept override;

 private:
  Transport& current() const { return own_ ? *own_ : *torchs_; }

  std::shared_ptr<TorchTransport> torchs_;
  std::unique_ptr<Transport> own_;
};

/// Every group has a set-up of its own, on torch's gloo backend, and one communicator.
class GroupNetwork final : public detail::Network {
 public:
  explicit GroupNetwork(std::shared_ptr<TorchTransport> torchs)
      : Network(torchs->rank(), torchs->size()), torchs_(std::move(torchs)) {}

  void allgather(void* all, size_t bytes, const detail::WaitPolicy& policy) override {
    detail::allgatherOver(*torchs_, all, bytes, policy);
  }
  void abandonSetUp(int culprit) noexcept override { torchs_->abandon(culprit); }

  std::unique_ptr<detail::Transport> makeTransport(std::span<const detail::Card> /*members*/,
                                                   int /*rank*/, bool /*spansHosts*/) override {
    return std::make_unique<GroupTransport>(torchs_);
  }

 private:
  std::shared_ptr<TorchTransport> torchs_;
};

}  // namespace allfold::pytorch
