// fromGloo(): the set-up runs on the caller's context, and the communicators that come of it make
// connections of their own on the same device, between hosts only.
#include <allfold/gloo.h>

#include <gloo/transport/tcp/device.h>

#include "comm/adapter.h"
#include "gloo/callers_context.h"
#include "gloo/io_thread.h"
#include "gloo/pairs.h"

namespace allfold {
namespace detail {
namespace {

/// Upstream's Gloo has these. Destroying any of their contexts would stop the caller's I/O thread.
template <typename Device = ::gloo::transport::tcp::Device>
bool connectsLazily(::gloo::Context& context) {
  if constexpr (requires(Device& device) { device.isLazyInit(); }) {
    auto* device = dynamic_cast<Device*>(context.getDevice().get());
    return device != nullptr && device->isLazyInit();
  }
  return false;
}

/// For a communicator whose ranks all share memory, or that has only one.
class NoConnections final : public Transport {
 public:
  using Transport::Transport;

  std::string_view name() const override { return "Gloo"; }
  bool test() override { return true; }
  int awaited() override { return Error::kNoRank; }
  bool abandon(int /*culprit*/) noexcept override { return true; }

  void post(std::span<const Message> /*sends*/, std::span<const Message> /*receives*/) override {
    throw Error(ErrorCode::system, "the ranks of one host have no connections to each other");
  }
};

class GlooNetwork final : public Network {
 public:
  GlooNetwork(const std::shared_ptr<::gloo::Context>& context, bool allowsSync)
      : Network(context->rank, context->size),
        allowsSync_(allowsSync),
        callers_(std::make_unique<CallersContext>(context)) {}

  void allgather(void* all, size_t bytes, const WaitPolicy& /*policy*/) override {
    callers_->allgather(all, bytes);
  }

  void prepareForHosts(const WaitPolicy& policy) override {
    device_ = callers_->device();
    const uint64_t own = allowsSync_ ? measureSyncPiece(device_) : 0;
    pieceBytes_ = std::ranges::min(gatherFromAll(*this, policy, own));
  }

  void checkSetUp() override { callers_->check(); }
  void abandonSetUp(int culprit) noexcept override { callers_->abandon(culprit); }
  void endSetUp() noexcept override { callers_.reset(); }

  std::unique_ptr<Transport> makeTransport(std::span<const Card> members, int rank,
                                           bool spansHosts) override {
    const auto size = static_cast<int>(members.size());
    if (!spansHosts) {
      return std::make_unique<NoConnections>(rank, size);
    }
    return pieceBytes_ > 0 ? makeSyncTransport(device_, rank, size, pieceBytes_)
                           : makeStagedTransport(device_, rank, size);
  }

 private:
  GlooDevice device_;  // Null on one host.
  bool allowsSync_;
  size_t pieceBytes_ = 0;  // Of sync pairs, or 0 if any rank cannot use them.
  std::unique_ptr<CallersContext> callers_;
};

}  // namespace
}  // namespace detail

Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context, const Options& options) {
  using namespace detail;
  if (!context) {
    refuse("fromGloo: the context is null");
  }
  checkRankCount(context->size);
  if (connectsLazily(*context)) {
    refuse("fromGloo: the device must come from CreateDevice, not CreateLazyDevice");
  }
  bool connected = false;  // From then on, the network tells the others of a failure.
  const auto connect = [&](Settings& settings) {
    settings.timeout = settings.timeout.value_or(context->getTimeout());
    checkDescriptors(1);
    blockSigpipeOnIoThread(*context);
    auto network = std::make_shared<GlooNetwork>(context, settings.glooSyncPairs);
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

}  // namespace allfold
