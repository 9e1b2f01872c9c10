#include "network.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "comm/adapter.h"
#include "own_gloo.h"

namespace allfold::pytorch {
namespace {

/// Null, with the reason in `obstacle`, if this rank must stay with torch's.
ConnectOwnGloo loadOwnGloo(const detail::Settings& settings, std::string& obstacle) {
  constexpr const char* kGloosSymbol = "_ZN4gloo7ContextC1Eiii";
  const char* transport = std::getenv("GLOO_DEVICE_TRANSPORT");
  if (!settings.glooSyncPairs) {
    obstacle = "ALLFOLD_GLOO_SYNC is off";
  } else if (transport != nullptr && std::string_view(transport) != "TCP") {
    obstacle = detail::concat("GLOO_DEVICE_TRANSPORT asks for ", transport);  // Such as TLS.
  } else if (void* program = dlopen(nullptr, RTLD_LAZY); dlsym(program, kGloosSymbol) != nullptr) {
    obstacle = "another Gloo is in the process's global namespace";
  } else if (void* library = dlopen(kOwnGlooLibrary, RTLD_NOW | RTLD_LOCAL)) {
    return *static_cast<const ConnectOwnGloo*>(dlsym(library, kOwnGlooSymbol));
  } else {
    obstacle = dlerror();
  }
  return nullptr;
}

}  // namespace

void GroupTransport::connectOwnGloo(Communicator& communicator, const detail::Settings& settings) {
  std::string obstacle;
  const OwnGlooSetup setup{.rank = rank(),
                           .size = size(),
                           .timeout = settings.timeout.value_or(detail::kDefaultTimeout),
                           .leastOfAll =
                               [&](size_t value) {
                                 communicator.allreduce(&value, &value, 1, Op::min);
                                 return value;
                               },
                           .exchange = {rank(), size(),
                                        [&](void* all, size_t bytes) {
                                          const void* own =
                                              static_cast<std::byte*>(all) + rank() * bytes;
                                          communicator.allgather(own, all, bytes, DataType::uint8);
                                        }},
                           .firstPeers = detail::Adapter::handshakePeersOf(communicator),
                           .noteObstacle = [&](std::string_view reason) { obstacle = reason; }};
  if (const ConnectOwnGloo connectOwn = loadOwnGloo(settings, obstacle);
      setup.leastOfAll(connectOwn != nullptr ? 1 : 0) == 1) {
    own_ = connectOwn(setup);
  }
  if (settings.log) {
    detail::logLine(detail::concat("rank ", rank(), " sends through ", name(),
                                   obstacle.empty() ? "" : ": ", obstacle));
  }
}

// A peer that fails says on torch's connections whom it blames.
void GroupTransport::nap(detail::Nanoseconds limit) {
  if (own_) {
    torchs_->progress();
  }
  current().nap(limit);
}

void GroupTransport::progress() {
  torchs_->progress();
  if (own_) {
    own_->progress();
  }
}

bool GroupTransport::abandon(int culprit) noexcept {
  const bool quiet = torchs_->abandon(culprit);
  return own_ ? own_->abandon(culprit) : quiet;
}

}  // namespace allfold::pytorch
