#include "gloo/copy_context.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/device.h>

#include <thread>

#include "gloo/peer_watch.h"

namespace allfold::detail {
namespace {

namespace transport = ::gloo::transport;

/// Keeps the pairs that it makes open for as long as it lives.
class RetainingDevice final : public transport::Device {
 public:
  explicit RetainingDevice(transport::Device& device) : device_(device) {}

  std::string str() const override { return device_.str(); }
  const std::string& getPCIBusID() const override { return device_.getPCIBusID(); }

  std::shared_ptr<transport::Context> createContext(int rank, int size) override {
    return pairs_ = device_.createContext(rank, size);
  }

 private:
  transport::Device& device_;
  std::shared_ptr<transport::Context> pairs_;
};

}  // namespace

std::shared_ptr<::gloo::Context> copyContext(const std::shared_ptr<::gloo::Context>& context) {
  ::gloo::rendezvous::ContextFactory factory(context);
  std::shared_ptr<transport::Device> device =
      std::make_shared<RetainingDevice>(*context->getDevice());
  try {
    std::shared_ptr<::gloo::Context> copy = factory.makeContext(device);
    copy->getDevice() = context->getDevice();
    return copy;
  } catch (...) {
    // Closing a pair resets it, which ends a peer whose I/O thread is just completing it.
    std::this_thread::sleep_for(PeerWatch::kInterval);
    throw;
  }
}

}  // namespace allfold::detail
