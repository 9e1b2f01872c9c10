// A group's network. Its set-up runs on the store. Between hosts, its calls run on a Gloo of
// allfold's own if all ranks can use that, and otherwise on torch's gloo backend.
#pragma once

#include <functional>
#include <memory>

#include "base/network.h"
#include "base/settings.h"
#include "rendezvous.h"

namespace allfold::pytorch {

class GroupNetwork final : public detail::Network {
 public:
  /// Collective: makes torch's gloo backend, and a transport over it.
  using ConnectTorchs = std::function<std::unique_ptr<detail::Transport>()>;

  /// `store` must not have been used before. prepareForHosts() uses `settings` and `connectTorchs`.
  GroupNetwork(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
               detail::Settings settings = {}, ConnectTorchs connectTorchs = {})
      : Network(rank, size),
        exchange_(std::in_place, std::move(store), rank, size),
        settings_(std::move(settings)),
        connectTorchs_(std::move(connectTorchs)) {}

  void allgather(void* all, size_t bytes, const detail::WaitPolicy& policy) override;
  void prepareForHosts(const detail::WaitPolicy& policy) override;
  void checkSetUp() override;
  void abandonSetUp(int culprit) noexcept override;
  void endSetUp() noexcept override { exchange_.reset(); }

  uint32_t openChannel() override { return own_ ? own_->openChannel() : 0; }
  void closeChannel(uint32_t channel) noexcept override;

  /// Over torch's gloo backend, only one transport can be made.
  std::unique_ptr<detail::Transport> makeTransport(std::span<const detail::Card> members, int rank,
                                                   bool spansHosts) override;

 private:
  std::optional<StoreExchange> exchange_;  // Until the set-up ends.
  detail::Settings settings_;
  ConnectTorchs connectTorchs_;
  std::unique_ptr<Network> own_;  // If the group spans hosts, either own_ or torchs_ is set.
  std::unique_ptr<detail::Transport> torchs_;
};

}  // namespace allfold::pytorch
