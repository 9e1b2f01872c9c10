// Connects a group's ranks over the Gloo that this library links; see own_gloo.h.
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <future>

#include "../src/own_gloo.h"
#include "base/errors.h"
#include "base/signals.h"
#include "gloo/pairs.h"

namespace allfold::pytorch {
namespace {

namespace tcp = ::gloo::transport::tcp;

// The ranks have just heard from each other, so one that takes longer has failed to connect.
constexpr std::chrono::milliseconds kLongestConnect = std::chrono::seconds(20);

/// Where torch's gloo backend has its first: on the interface that the user names, or else at the
/// host's name, or else on loopback.
std::shared_ptr<::gloo::transport::Device> makeDevice() {
  const char* names = std::getenv("GLOO_SOCKET_IFNAME");
  if (const std::string_view list = names != nullptr ? names : ""; list.size() > 1) {
    tcp::attr where;
    where.iface = list.substr(0, list.find(','));
    return tcp::CreateDevice(where);
  }
  try {
    return tcp::CreateDevice({});
  } catch (const std::exception&) {
    return tcp::CreateDevice("127.0.0.1");
  }
}

/// Gloo's threads inherit the signal mask, and its sockets raise SIGPIPE.
template <typename Step>
auto inBackground(Step step) {
  return std::async(std::launch::async,
                    [&] {
                      detail::becomeBackgroundThread();
                      return step();
                    })
      .get();
}

/// The least of the ranks' results. A step that throws has the result 0.
template <typename Step>
size_t onAllRanks(const OwnGlooSetup& setup, Step step) {
  size_t result = 0;
  try {
    result = inBackground(step);
  } catch (const std::exception& error) {
    setup.noteObstacle(detail::reasonOf(error));
  }
  return setup.leastOfAll(result);
}

std::unique_ptr<detail::Transport> connect(const OwnGlooSetup& setup) {
  detail::GlooDevice device;
  const size_t pieceBytes = onAllRanks(setup, [&] {
    detail::checkDescriptors(2);
    device = makeDevice();
    return detail::measureSyncPiece(device);
  });
  std::unique_ptr<detail::Transport> transport;
  std::vector<detail::PeerAddress> own;
  const auto listen = [&] {
    transport = detail::makeSyncTransport(device, setup.rank, setup.size, pieceBytes);
    transport->setTimeout(std::min(setup.timeout, kLongestConnect));
    own = detail::listenFor(*transport, setup.firstPeers, true);
    return size_t{1};
  };
  if (pieceBytes == 0 || onAllRanks(setup, listen) == 0) {
    return nullptr;
  }
  const auto theirs = detail::swapAddresses(own, setup.exchange).value_or(own);
  const auto start = [&] {
    transport->connect(theirs, {});
    transport->setTimeout(setup.timeout);
    return size_t{1};
  };
  if (onAllRanks(setup, start) == 0) {
    return nullptr;
  }
  transport->confirmConnections();
  return transport;
}

}  // namespace

extern "C" ALLFOLD_API const ConnectOwnGloo allfoldConnectOwnGloo = connect;

}  // namespace allfold::pytorch
