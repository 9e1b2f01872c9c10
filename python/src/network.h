// A group's network. It starts on torch's gloo backend, and moves to a Gloo of allfold's own if all
// ranks can: that one the calling thread drives, with no tensors and no other thread in between.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "base/settings.h"
#include "base/transport.h"
#include "gloo_transport.h"

namespace allfold::pytorch {

class Network final : public detail::Transport {
 public:
  explicit Network(std::unique_ptr<TorchTransport> torchs)
      : Transport(torchs->rank(), torchs->size()), torchs_(std::move(torchs)) {}

  /// Collective, before any other thread knows `communicator`, which runs on this network.
  void connectOwnGloo(Communicator& communicator, const detail::Settings& settings);

  bool hasLostPeer() { return torchs_->hasLostPeer(); }

  std::string_view name() const override { return current().name(); }
  bool buffersSends() const override { return current().buffersSends(); }
  void post(std::span<const detail::Message> sends,
            std::span<const detail::Message> receives) override {
    current().post(sends, receives);
  }
  bool test() override { return current().test(); }
  int awaited() override { return current().awaited(); }
  int firstLost() override { return current().firstLost(); }
  void nap(detail::Nanoseconds limit) override;
  void progress() override;
  void setTimeout(std::chrono::milliseconds timeout) override { current().setTimeout(timeout); }
  void interrupt() noexcept override { current().interrupt(); }
  bool announceTimeout() noexcept override { return torchs_->announceTimeout(); }
  bool hasAnnouncedTimeout(int peer) noexcept override {
    return torchs_->hasAnnouncedTimeout(peer);
  }
  bool abandon(int culprit) noexcept override;

 private:
  Transport& current() const { return own_ ? *own_ : *torchs_; }

  std::unique_ptr<TorchTransport> torchs_;
  std::unique_ptr<Transport> own_;
};

}  // namespace allfold::pytorch
