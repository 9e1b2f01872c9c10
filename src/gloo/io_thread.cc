#include "gloo/io_thread.h"

#include <gloo/transport/tcp/device.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <future>
#include <memory>

#include "base/descriptor.h"
#include "base/signals.h"

namespace allfold::detail {
namespace {

namespace tcp = ::gloo::transport::tcp;

/// An event that is ready from the start, so the I/O thread runs its handler. That deletes it.
class Visit final : public tcp::Handler {
 public:
  static std::future<void> start(tcp::Device& device) {
    auto visit = std::make_unique<Visit>();
    std::future<void> done = visit->done_.get_future();
    device.registerDescriptor(visit->event_.get(), EPOLLIN | EPOLLONESHOT, visit.get());
    std::ignore = visit.release();
    return done;
  }

  // NOLINTBEGIN(modernize-use-override): one overrides in Debian's Gloo, the other in upstream's.
  void handleEvents(int /*events*/) { run(); }
  void handleEvents(tcp::Loop& /*loop*/, int /*events*/) { run(); }
  // NOLINTEND(modernize-use-override)

 private:
  void run() {
    blockSigpipe();
    std::promise<void> done = std::move(done_);
    delete this;
    done.set_value();
  }

  Descriptor event_{eventfd(1, EFD_CLOEXEC)};
  std::promise<void> done_;
};

}  // namespace

void blockSigpipeOnIoThread(::gloo::Context& context) {
  if (auto* device = dynamic_cast<tcp::Device*>(context.getDevice().get())) {
    Visit::start(*device).wait_for(context.getTimeout());
  }
}

}  // namespace allfold::detail
