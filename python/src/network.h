// A group's network. It starts on torch's gloo backend, and moves to a Gloo of allfold's own if all
// ranks can: that one the calling thread drives, with no tensors and no other thread in between.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "base/settings.h"
#include "base/transport.h"

namespace allfold::pytorch {

class Network final : public detail::Transport {
 public:
  explicit Network(std::unique_ptr<Transport> torchs)
      : Transport(torchs->rank(), torchs->size()), torchs_(std::move(torchs)) {}

  /// Collective, before any other thread knows `communicator`, which runs on this network.
  void connectOwnGloo(Communicator& communicator, const detail::Settings& settings);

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
  void blame(int culprit) noexcept override { torchs_->blame(culprit); }
  bool abandon() noexcept override;

 private:
  Transport& current() const { return own_ ? *own_ : *torchs_; }

  std::unique_ptr<Transport> torchs_;
  std::unique_ptr<Transport> own_;
};

}  // namespace allfold::pytorch
