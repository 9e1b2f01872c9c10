// A group's connections over the Gloo that this library links; see own_gloo.h.
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <future>

#include "../src/own_gloo.h"
#include "base/process_wide.h"
#include "gloo/interfaces.h"
#include "gloo/network.h"
#include "gloo/sync_pair.h"

namespace allfold::pytorch {
namespace {

/// Opens Gloo devices where torch's gloo backend would: on the interfaces that the user names, or
/// else at the host's name, or else on loopback.
std::vector<detail::GlooDevice> makeDevices(std::string_view interfaces) {
  if (std::vector named = detail::devicesOn(interfaces); !named.empty()) {
    return named;
  }
  try {
    return {::gloo::transport::tcp::CreateDevice({})};
  } catch (const std::exception&) {
    return {::gloo::transport::tcp::CreateDevice("127.0.0.1")};
  }
}

/// Each Gloo device runs a thread, so all groups of a process share the devices.
class SharedDevices {
 public:
  struct Choice {
    std::vector<detail::GlooDevice> devices;
    size_t pieceBytes = 0;
  };

  Choice on(const std::string& interfaces) {
    const std::scoped_lock lock(mutex_);
    Choice& known = choices_[interfaces];
    if (known.pieceBytes == 0) {
      // Make the devices on a background thread that blocks signals. Gloo's threads inherit that
      // mask, which they need because Gloo's sockets raise SIGPIPE.
      known = std::async(std::launch::async, [&] {
                detail::becomeBackgroundThread();
                detail::checkDescriptors(2);
                const std::vector devices = makeDevices(interfaces);
                return Choice{devices, detail::measureSyncPiece(devices.front())};
              }).get();
    }
    return known;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Choice> choices_;
};

class OwnGloo final : public detail::GlooNetwork {
 public:
  explicit OwnGloo(Network& setUp) : GlooNetwork(setUp.rank(), setUp.size()), setUp_(setUp) {
    const char* interfaces = std::getenv("GLOO_SOCKET_IFNAME");
    choice_ = shared_->on(interfaces != nullptr ? interfaces : "");
    if (choice_.pieceBytes == 0) {
      throw Error(ErrorCode::system, "Gloo's pairs cannot be driven from the calling thread");
    }
  }

  void allgather(void* all, size_t bytes, const detail::WaitPolicy& policy) override {
    setUp_.allgather(all, bytes, policy);
  }
  void prepareForHosts(const detail::WaitPolicy& policy) override {
    useDevices(choice_.devices, choice_.pieceBytes, policy);
  }
  void abandonSetUp(int culprit) noexcept override { setUp_.abandonSetUp(culprit); }

 private:
  Network& setUp_;
  std::shared_ptr<SharedDevices> shared_ = detail::processWide<SharedDevices>();
  SharedDevices::Choice choice_;
};

std::unique_ptr<detail::Network> make(detail::Network& setUp) {
  return std::make_unique<OwnGloo>(setUp);
}

}  // namespace

extern "C" ALLFOLD_API const MakeOwnGloo allfoldMakeOwnGloo = make;

}  // namespace allfold::pytorch
