// fromGloo(): the set-up runs on the caller's context, and later connections on the same device.
#include "gloo/connect.h"

#include <gloo/transport/tcp/device.h>

#include "comm/adapter.h"
#include "gloo/callers_context.h"
#include "gloo/io_thread.h"
#include "gloo/network.h"
#include "gloo/sync_pair.h"

namespace allfold {
namespace detail {
namespace {

/// Whether the context's device connects lazily, which only upstream's Gloo can do. Such a device
/// is refused, because destroying any context on it would stop the caller's I/O thread.
template <typename Device = ::gloo::transport::tcp::Device>
bool connectsLazily(::gloo::Context& context) {
  if constexpr (requires(Device& device) { device.isLazyInit(); }) {
    auto* device = dynamic_cast<Device*>(context.getDevice().get());
    return device != nullptr && device->isLazyInit();
  }
  return false;
}

class NetworkOnContext final : public GlooNetwork {
 public:
  NetworkOnContext(const std::shared_ptr<::gloo::Context>& context, std::vector<GlooDevice> devices,
                   bool allowsSync)
      : GlooNetwork(context->rank, context->size),
        devices_(std::move(devices)),
        allowsSync_(allowsSync),
        callers_(std::make_unique<CallersContext>(context)) {}

  void allgather(void* all, size_t bytes, const WaitPolicy& /*policy*/) override {
    callers_->allgather(all, bytes);
  }

  void prepareForHosts(const WaitPolicy& policy) override {
    if (devices_.empty()) {
      devices_.push_back(callers_->device());
    }
    useDevices(devices_, allowsSync_ ? measureSyncPiece(devices_.front()) : 0, policy);
  }

  void checkSetUp() override { callers_->check(); }
  void abandonSetUp(int culprit) noexcept override { callers_->abandon(culprit); }
  void endSetUp() noexcept override {
    callers_.reset();
    devices_.clear();
  }

 private:
  std::vector<GlooDevice> devices_;
  bool allowsSync_;
  std::unique_ptr<CallersContext> callers_;
};

}  // namespace

Communicator fromGlooOn(const std::shared_ptr<::gloo::Context>& context,
                        std::vector<GlooDevice> devices, const Options& options) {
  if (!context) {
    refuse("fromGloo: the context is null");
  }
  checkRankCount(context->size);
  if (connectsLazily(*context)) {
    refuse("fromGloo: the device must come from CreateDevice, not CreateLazyDevice");
  }
  bool connected = false;  // Once the network exists, it tells the other ranks of a failure.
  const auto connect = [&](Settings& settings) {
    settings.timeout = settings.timeout.value_or(context->getTimeout());
    checkDescriptors(1);
    blockSigpipeOnIoThread(*context);
    auto network =
        std::make_shared<NetworkOnContext>(context, std::move(devices), settings.glooSyncPairs);
    connected = true;
    return network;
  };
  try {
    return Adapter::create(connect, options);
  } catch (...) {
    Error error = currentError(context->rank);
    if (!connected) {
      closeConnections(*context);
    }
    throw std::move(error);
  }
}

}  // namespace detail

Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context, const Options& options) {
  return detail::fromGlooOn(context, {}, options);
}

}  // namespace allfold
