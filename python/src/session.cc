#include "session.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/ScopeExit.h>
#include <sched.h>

#include <vector>

#include "base/text.h"
#include "comm/adapter.h"
#include "failure.h"
#include "gloo_transport.h"
#include "interrupt.h"

namespace allfold::pytorch {
namespace {

constexpr const char* kClosed = "the process group has been destroyed";

struct OpenSessions {
  std::mutex mutex;
  std::vector<std::weak_ptr<Session>> list;
};

OpenSessions& openSessions() {
  static OpenSessions instance;
  return instance;
}

// Gloo's I/O thread spins while another thread holds a connection's lock, so if it preempts that
// thread, it wastes a whole time slice. Threads that inherit SCHED_BATCH do not preempt on waking.
GlooGroup withPatientThreads(const std::function<GlooGroup()>& connect) {
  const sched_param priority{};
  const bool changed =
      sched_getscheduler(0) == SCHED_OTHER && sched_setscheduler(0, SCHED_BATCH, &priority) == 0;
  const auto restore = c10::make_scope_exit([&] {
    if (changed) {
      sched_setscheduler(0, SCHED_OTHER, &priority);
    }
  });
  return connect();
}

}  // namespace

std::shared_ptr<Session> Session::open(const std::function<GlooGroup()>& connect,
                                       Milliseconds timeout) {
  auto self = std::make_shared<Session>();
  const auto makeNetwork = [&](detail::Settings& settings) {
    self->longestWait_ = settings.timeout.value_or(timeout);
    settings.timeout = self->longestWait_;
    auto network = makeGlooTransport(self->gloo_);
    self->network_ = network.get();
    return network;
  };
  try {
    self->sockets_ = borrowNewConnections([&] {
      self->gloo_ = withPatientThreads(connect);
      Communicator& made = self->communicator_.emplace(detail::Adapter::create(makeNetwork, {}));
      self->description_ = made.describe();
      detail::Adapter::setInterrupt(made, [raw = self.get()] { return raw->wasInterrupted(); });
    });
  } catch (const Error& error) {
    throw Failure(error);
  }

  const std::scoped_lock lock(openSessions().mutex);
  std::erase_if(openSessions().list, [](const auto& session) { return session.expired(); });
  openSessions().list.push_back(self);
  return self;
}

void Session::settleAll(bool abort) {
  std::vector<std::shared_ptr<Session>> sessions;
  {
    const std::scoped_lock lock(openSessions().mutex);
    for (const auto& entry : openSessions().list) {
      if (auto session = entry.lock(); session && !session->inForkedChild()) {
        sessions.push_back(std::move(session));
      }
    }
  }
  for (const auto& session : sessions) {
    if (abort && !session->queue_->isIdle()) {
      session->abort();
    }
    session->queue_->drain();
  }
}

bool Session::inForkedChild() const {
  return getpid() != process_;
}

GlooGroup Session::gloo() const {
  checkProcess();
  const std::scoped_lock lock(mutex_);
  if (!gloo_) {
    throw Failure(ErrorCode::invalidArgument, kClosed);
  }
  return gloo_;
}

void Session::run(const Body& body, c10::Device device, Milliseconds timeout) {
  checkProcess();
  const Watch watch = makeWatch(timeout);
  const Placement placement(device);
  const CallQueue::Turn turn(*queue_);
  perform(body, watch, placement);
}

void Session::start(Body body, c10::Device device, Milliseconds timeout,
                    c10::intrusive_ptr<Work> work) {
  checkProcess();
  const auto error = std::make_shared<std::exception_ptr>();
  queue_->post(
      [self = shared_from_this(), body = std::move(body), watch = makeWatch(timeout),
       placement = Placement(device), error] {
        try {
          self->perform(body, watch, placement);
        } catch (...) {
          *error = std::current_exception();
        }
      },
      [work = std::move(work), error] { work->complete(*error); });
}

void Session::checkProcess() const {
  if (inForkedChild()) {
    throw Failure(ErrorCode::invalidArgument,
                  "a forked child cannot use its parent's process group");
  }
}

Session::Watch Session::makeWatch(Milliseconds timeout) const {
  return {interruptCount(),
          timeout.count() > 0 ? timeout : timeout_.load(std::memory_order_relaxed)};
}

void Session::perform(const Body& body, const Watch& watch, const Placement& placement) {
  if (!communicator_) {
    throw Failure(ErrorCode::invalidArgument, kClosed);
  }
  watch_ = watch;
  // Collectives write parameters and inference tensors alike, unseen by autograd.
  const at::AutoDispatchBelowADInplaceOrView unseen;
  Communicator& communicator = *communicator_;
  try {
    placement.run(communicator, [&](Collectives& device) {
      TensorCollectives collectives(communicator, device);
      body(collectives);
    });
  } catch (const Error& error) {
    throw Failure(error);
  }
}

// The communicator's own timeout is fixed, so a shorter one is kept here.
bool Session::wasInterrupted() {
  const Clock::time_point now = Clock::now();
  watch_.waitingSince = watch_.waitingSince.value_or(now);
  if (watch_.timeout.count() > 0 && now - *watch_.waitingSince > watch_.timeout) {
    throw Error(ErrorCode::timeout, detail::concat("timed out after ", watch_.timeout.count(),
                                                   " ms waiting for the other ranks"));
  }
  return interruptCount() != watch_.interrupts;
}

void Session::setTimeout(Milliseconds timeout) {
  if (longestWait_.count() > 0 && timeout > longestWait_) {
    TORCH_WARN("allfold: a group's timeout cannot grow beyond the ", longestWait_.count(),
               " ms that it was created with");
  }
  gloo()->setTimeout(timeout);
  timeout_.store(timeout, std::memory_order_relaxed);
}

void Session::abort() {
  if (inForkedChild()) {
    return;
  }
  if (const std::scoped_lock lock(mutex_); communicator_) {
    communicator_->abort();
  }
  // Also ends what was passed to the gloo backend, here and on the other ranks.
  const CallQueue::Turn turn(*queue_);
  if (network_ != nullptr) {
    network_->abandon();
  }
}

void Session::close() {
  if (inForkedChild()) {
    return;
  }
  std::optional<Communicator> communicator;  // Destroyed last, with the last use of the gloo group.
  GlooGroup gloo;
  {
    const CallQueue::Turn turn(*queue_);
    const std::scoped_lock lock(mutex_);
    gloo.swap(gloo_);
    communicator.swap(communicator_);
    network_ = nullptr;
  }
  queue_->drain();
  queue_->close();
}

}  // namespace allfold::pytorch
