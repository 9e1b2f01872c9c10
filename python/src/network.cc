#include "network.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "base/no_connections.h"
#include "own_gloo.h"

namespace allfold::pytorch {
namespace {

/// Loads allfold's own Gloo. Returns null, with the reason in `obstacle`, if this rank must use
/// torch's gloo backend.
std::unique_ptr<detail::Network> makeOwnGloo(detail::Network& setUp,
                                             const detail::Settings& settings,
                                             std::string& obstacle) {
  constexpr const char* kGloosSymbol = "_ZN4gloo7ContextC1Eiii";
  const char* transport = std::getenv("GLOO_DEVICE_TRANSPORT");
  if (!settings.glooSyncPairs) {
    obstacle = "ALLFOLD_GLOO_SYNC is off";
  } else if (transport != nullptr && std::string_view(transport) != "TCP") {
    obstacle = detail::concat("GLOO_DEVICE_TRANSPORT asks for ", transport);  // Such as TLS.
  } else if (void* program = dlopen(nullptr, RTLD_LAZY); dlsym(program, kGloosSymbol) != nullptr) {
    obstacle = "another Gloo is in the process's global namespace";
  } else if (void* library = dlopen(kOwnGlooLibrary, RTLD_NOW | RTLD_LOCAL)) {
    try {
      return (*static_cast<const MakeOwnGloo*>(dlsym(library, kOwnGlooSymbol)))(setUp);
    } catch (const std::exception& error) {
      obstacle = detail::reasonOf(error);
    }
  } else {
    obstacle = dlerror();
  }
  return nullptr;
}

}  // namespace

// NOLINTBEGIN(bugprone-unchecked-optional-access): these are called during the set-up only.
void GroupNetwork::allgather(void* all, size_t bytes, const detail::WaitPolicy& policy) {
  exchange_->allgather(all, bytes, policy.timeout);
}

void GroupNetwork::checkSetUp() {
  exchange_->check();
}

void GroupNetwork::abandonSetUp(int culprit) noexcept {
  exchange_->abandon(culprit);
  if (torchs_) {
    torchs_->abandon(culprit);
  }
}
// NOLINTEND(bugprone-unchecked-optional-access)

void GroupNetwork::prepareForHosts(const detail::WaitPolicy& policy) {
  std::string obstacle;
  own_ = makeOwnGloo(*this, settings_, obstacle);
  if (std::ranges::min(detail::gatherFromAll(*this, policy, own_ ? 1 : 0)) == 1) {
    own_->prepareForHosts(policy);
  } else {
    own_.reset();
    torchs_ = connectTorchs_();
  }
  if (settings_.log && !obstacle.empty()) {
    detail::logLine(detail::concat("rank ", rank(), " sends through PyTorch's Gloo: ", obstacle));
  }
}

void GroupNetwork::closeChannel(uint32_t channel) noexcept {
  if (own_) {
    own_->closeChannel(channel);
  }
}

std::unique_ptr<detail::Transport> GroupNetwork::makeTransport(
    std::span<const detail::Card> members, int rank, bool spansHosts) {
  if (own_) {
    return own_->makeTransport(members, rank, spansHosts);
  }
  return torchs_ ? std::move(torchs_) : std::make_unique<detail::NoConnections>(rank, size());
}

}  // namespace allfold::pytorch
