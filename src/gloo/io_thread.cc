#include "gloo/io_thread.h"

#include <gloo/transport/tcp/device.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <condition_variable>
#include <future>
#include <memory>

#include "base/descriptor.h"
#include "base/signals.h"
#include "base/system_call.h"

namespace allfold::detail {

namespace tcp = ::gloo::transport::tcp;

// NOLINTNEXTLINE(misc-use-internal-linkage): a member of FrequentTicks derives from it.
class EventHandler : public tcp::Handler {
 public:
  // NOLINTBEGIN(modernize-use-override): one overrides in Debian's Gloo, the other in upstream's.
  void handleEvents(int /*events*/) { run(); }
  void handleEvents(tcp::Loop& /*loop*/, int /*events*/) { run(); }
  // NOLINTEND(modernize-use-override)

 private:
  virtual void run() = 0;
};

namespace {

/// Blocks SIGPIPE on the I/O thread, by registering an event that is ready from the start. The
/// handler runs once on that thread, and deletes itself.
class Visit final : public EventHandler {
 public:
  static std::future<void> start(tcp::Device& device) {
    auto visit = std::make_unique<Visit>();
    std::future<void> done = visit->done_.get_future();
    device.registerDescriptor(visit->event_.get(), EPOLLIN | EPOLLONESHOT, visit.get());
    std::ignore = visit.release();
    return done;
  }

 private:
  void run() override {
    blockSigpipe();
    std::promise<void> done = std::move(done_);
    delete this;
    done.set_value();
  }

  Descriptor event_{eventfd(1, EFD_CLOEXEC)};
  std::promise<void> done_;
};

}  // namespace

/// A periodic timer that wakes the I/O thread. That thread itself stops the timer, so that no event
/// is still pending when the handler is deleted.
class FrequentTicks::Timer final : public EventHandler {
 public:
  void start(tcp::Device& device) {
    constexpr timespec kPeriod{0, 200'000};
    constexpr itimerspec kTicks{kPeriod, kPeriod};
    systemCall("start a timer", [&] { return timerfd_settime(timer_.get(), 0, &kTicks, nullptr); });
    device.registerDescriptor(timer_.get(), EPOLLIN, this);
  }

  void stop() {
    std::unique_lock lock(mutex_);
    isEnding_ = true;
    stopped_.wait(lock, [&] { return hasStopped_; });
  }

 private:
  void run() override {
    uint64_t ticks = 0;
    std::ignore = read(timer_.get(), &ticks, sizeof(ticks));
    const std::scoped_lock lock(mutex_);
    if (isEnding_) {
      constexpr itimerspec kNever{};
      timerfd_settime(timer_.get(), 0, &kNever, nullptr);
      hasStopped_ = true;
      stopped_.notify_one();
    }
  }

  Descriptor timer_{systemCall(
      "open a timer", [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })};
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool isEnding_ = false;
  bool hasStopped_ = false;
};

void FrequentTicks::Stop::operator()(Timer* timer) const {
  timer->stop();
  delete timer;
}

FrequentTicks::FrequentTicks(::gloo::transport::Device& device) {
  if (auto* known = dynamic_cast<tcp::Device*>(&device)) {
    auto timer = std::make_unique<Timer>();
    timer->start(*known);
    timer_.reset(timer.release());
  }
}

void blockSigpipeOnIoThread(::gloo::Context& context) {
  if (auto* device = dynamic_cast<tcp::Device*>(context.getDevice().get())) {
    Visit::start(*device).wait_for(context.getTimeout());
  }
}

}  // namespace allfold::detail
