#include "session.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "base/batch_scheduling.h"
#include "base/bytes.h"
#include "base/text.h"
#include "comm/adapter.h"
#include "failure.h"
#include "gloo_transport.h"
#include "interrupt.h"
#include "network.h"
#include "topology/topology.h"

namespace allfold::pytorch {
namespace {

// Anything much longer would overflow a clock's nanoseconds.
constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::years(100);

// Up to this size, a call takes less time than handing it to another thread and back. So an
// asynchronous call is left for a while for the thread that waits for it to run.
constexpr size_t kMostDeferredBytes = 128 * detail::kKiB;

struct OpenSessions {
  std::mutex mutex;
  std::vector<std::weak_ptr<Session>> list;
};

OpenSessions& openSessions() {
  static OpenSessions instance;
  return instance;
}

}  // namespace

std::shared_ptr<Session> Session::open(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                       int size, ConnectGloo connectGloo,
                                       Milliseconds timeout) try {
  auto self = std::make_shared<Session>();
  self->connectGloo_ = std::move(connectGloo);
  const auto makeNetwork = [&](detail::Settings& settings) {
    self->storeTimeout(settings.timeout.value_or(timeout));
    settings.timeout = self->timeout();
    return std::make_shared<GroupNetwork>(store, rank, size, settings,
                                          [raw = self.get()] { return raw->connectGloo(); });
  };
  Communicator& made = self->adopt(detail::Adapter::create(makeNetwork, {}));
  // Compare only whether the ranks were built for CUDA. Asking whether the kernels run starts the
  // driver, so that is left until there is a CUDA tensor.
  uint8_t builtForCuda = Placement::builtForCuda() ? 1 : 0;
  made.allreduce(&builtForCuda, &builtForCuda, 1, Op::min);
  if (builtForCuda == 0) {
    self->gpuRoute_.chooseGloo();
  }
  if (!self->gloo_) {
    self->worldSetUp_ = std::make_shared<WorldSetUp>(made, builtForCuda == 1);
  }
  return self;
} catch (const Error& error) {
  throw Failure(error);
}

std::shared_ptr<Session> Session::derive(const WorldSetUp& world,
                                         const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                         int size, ConnectGloo connectGloo,
                                         Milliseconds timeout) try {
  auto self = std::make_shared<Session>();
  self->connectGloo_ = std::move(connectGloo);
  self->storeTimeout(world.timeoutFor(timeout));
  std::optional<Communicator> made = world.derive(store, rank, size, self->timeout());
  if (!made) {
    return nullptr;
  }
  self->adopt(std::move(*made));
  if (!world.isBuiltForCuda()) {
    self->gpuRoute_.chooseGloo();
  }
  return self;
} catch (const Error& error) {
  throw Failure(error);
}

Communicator& Session::adopt(Communicator communicator) {
  Communicator& made = communicator_.emplace(std::move(communicator));
  watch_ = makeWatch(c10d::kUnsetTimeout);
  failure_ = detail::Adapter::failureOf(made);
  detail::Adapter::setInterrupt(made, [this] { return wasInterrupted(); });
  report_ = reportIfAsked();
  members_ = detail::Adapter::rankSetIdOf(made);
  if (auto messenger = detail::Adapter::messengerOf(made)) {
    peerCalls_ = std::make_shared<PeerCalls>(std::move(messenger), report_);
    peerCalls_->setTimeout(timeout());
  }
  spansHosts_ = detail::Adapter::topologyOf(made).hostCount() > 1;
  description_ = made.describe();

  const std::scoped_lock lock(openSessions().mutex);
  std::erase_if(openSessions().list, [](const auto& session) { return session.expired(); });
  openSessions().list.push_back(weak_from_this());
  return made;
}

std::shared_ptr<WorldSetUp> Session::worldSetUp() const {
  checkProcess();
  const std::scoped_lock lock(mutex_);
  return worldSetUp_;
}

std::unique_ptr<detail::Transport> Session::connectGloo() {
  GlooGroup gloo;
  const Milliseconds limit = timeout();
  sockets_ = borrowGlooConnections(limit, [&] {
    // Gloo's I/O thread spins while another thread holds a connection's lock, so if it preempts
    // that thread, it wastes a whole time slice. It inherits batch scheduling, which prevents that.
    const detail::BatchScheduling batch;
    gloo = connectGloo_(limit);
  });
  std::unique_ptr<detail::Transport> transport = makeGlooTransport(gloo);
  const std::scoped_lock lock(mutex_);
  gloo_ = std::move(gloo);
  overGloo_ = transport.get();
  return transport;
}

// Ends the calls that were passed to the gloo backend, on this rank and the others. The caller must
// have the turn.
void Session::closeGloo() noexcept {
  if (overGloo_ != nullptr) {
    overGloo_->abandon(overGloo_->rank());
  }
}

std::shared_ptr<Session> Session::unconnected(Milliseconds timeout) {
  auto self = std::make_shared<Session>();
  self->storeTimeout(timeout);
  self->description_ = "not connected";
  return self;
}

void Session::refuseCall() const {
  throw Failure(ErrorCode::invalidArgument,
                closed_ ? kClosed
                        : "the process group has not been initialized; with "
                          "enable_reconfigure=True, call reconfigure() first");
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
    if (session->peerCalls_) {
      abort ? session->peerCalls_->cancel() : session->peerCalls_->flush();
    }
  }
}

GlooGroup Session::gloo() const {
  checkProcess();
  const std::scoped_lock lock(mutex_);
  return gloo_;
}

// The ranks make a compare() before they connect the gloo backend. If some rank makes another call
// instead, that gives a mismatch, and does not leave this rank waiting to connect.
GlooGroup Session::glooInOrder() {
  checkProcess();
  queue_->awaitCallbacks();
  if (failure_->isAborted() || queue_->timedOut()) {
    run([](TensorCollectives& all) { all.barrier(); }, {});  // Throws the group's error.
  }
  GlooGroup made = gloo();
  if (!made) {
    const auto connect = [&](TensorCollectives& all) {
      if (!gloo_) {
        all.compare(TensorCollectives::Topic::glooBackend, 0);
        ownedOverGloo_ = connectGloo();
      }
      made = gloo_;
    };
    run(connect, {});
  }
  return made;
}

const std::shared_ptr<PeerCalls>& Session::peerCalls() const {
  checkProcess();
  if (closed_.load(std::memory_order_relaxed)) {
    refuseCall();
  }
  return peerCalls_;
}

GlooGroup Session::glooOfNetwork() const {
  GlooGroup made = gloo();
  if (!made) {
    refuseCall();
  }
  return made;
}

void Session::run(c10::function_ref<Body> body, const CallOptions& options) {
  checkProcess();
  const Watch watch = makeWatch(options.timeout);
  const Placement placement = place(options.device);
  while (queue_->runDeferred()) {
  }
  const CallQueue::Turn turn(*queue_, options.completion);
  perform(body, options, watch, placement);
}

void Session::start(std::function<Body> body, const CallOptions& options,
                    c10::intrusive_ptr<Work> work) {
  checkProcess();
  const auto error = std::make_shared<std::exception_ptr>();
  const bool defers = options.device.is_cpu() && options.bytes <= kMostDeferredBytes;
  queue_->post(
      [self = shared_from_this(), body = std::move(body), watch = makeWatch(options.timeout),
       placement = place(options.device), options, error] {
        try {
          placement.bindThread();  // Only calls on the CPU are ever deferred to the caller.
          self->perform(body, options, watch, placement);
        } catch (const Failure&) {
          *error = std::current_exception();
        } catch (...) {
          self->failInTurn();
          *error = std::current_exception();
        }
      },
      [work = std::move(work), error] {
        if (work) {
          work->complete(*error);
        }
      },
      options.completion, defers ? CallQueue::Start::deferred : CallQueue::Start::now);
}

// Poll, because the work's own wait sees neither an abort nor Ctrl-C.
void Session::awaitGloo(c10d::Work& work) {
  using std::chrono::steady_clock;
  for (const auto start = steady_clock::now(); !work.isCompleted();) {
    if (wasInterrupted() && communicator_) {
      communicator_->abort();
      return;
    }
    if (failure_->isAborted()) {
      return;
    }
    const auto waited = steady_clock::now() - start;
    if (waited > watch_.timeout) {
      failInTurn();
      throw Failure(ErrorCode::timeout,
                    detail::concat("timed out after ", watch_.timeout.count(),
                                   " ms waiting for an earlier call of the gloo backend"));
    }
    std::this_thread::sleep_for(std::min<steady_clock::duration>(waited / 8, Milliseconds(4)));
  }
  try {
    work.wait();
  } catch (const std::exception& error) {
    failInTurn();
    throw Failure(ErrorCode::remote,
                  detail::concat("an earlier call of the gloo backend failed: ", error.what()));
  }
}

std::optional<ErrorCode> Session::error() {
  checkProcess();
  if (queue_->timedOut()) {
    return ErrorCode::timeout;
  }
  const std::scoped_lock lock(mutex_);
  const bool hasLostPeer = communicator_ && detail::Adapter::hasLostPeer(*communicator_);
  // Read this rank's own error second. A rank that fails closes its connections, which would look
  // like a lost peer.
  const std::optional<ErrorCode> own = failure_->code();
  return !own && hasLostPeer ? ErrorCode::remote : own;
}

bool Session::takesGpu(c10::Device device) {
  if (!gpuRoute_.isChosen()) {
    const auto choose = [&](TensorCollectives& all) {
      gpuRoute_.choose(device.index(), Placement::kernelsRunOn, [&](bool here) {
        return all.compare(TensorCollectives::Topic::kernels, here ? 1 : 0).least == 1;
      });
    };
    run(choose, {});
  }
  return gpuRoute_.gpu().has_value();
}

void Session::checkProcess() const {
  if (inForkedChild()) {
    throw Failure(ErrorCode::invalidArgument,
                  "a forked child cannot use its parent's process group");
  }
}

Session::Watch Session::makeWatch(Milliseconds timeout) const {
  return {interruptCount(),
          timeout.count() > 0 ? std::min(timeout, kLongestTimeout) : this->timeout()};
}

Placement Session::place(c10::Device device) const {
  const std::optional<int> gpu = device.is_cuda() ? gpuRoute_.gpu() : std::nullopt;
  return {device, gpu ? c10::Device(at::kCUDA, static_cast<c10::DeviceIndex>(*gpu)) : device};
}

void Session::perform(c10::function_ref<Body> body, const CallOptions& options, const Watch& watch,
                      const Placement& placement) {
  if (!communicator_) {
    refuseCall();
  }
  Communicator& communicator = *communicator_;
  if (queue_->timedOut()) {
    failInTurn();
    throw Failure(ErrorCode::timeout,
                  "timed out waiting for a future's callback; none may wait for a later call");
  }
  try {
    if (watch.timeout != watch_.timeout) {
      detail::Adapter::setTimeout(communicator, watch.timeout);
    }
    watch_ = watch;
    const ReportedCall reported(report_.get(), options.name, members_, options.bytes);
    // Collectives write parameters and inference tensors alike, unseen by autograd.
    const at::AutoDispatchBelowADInplaceOrView unseen;
    placement.run(communicator, [&](Collectives& device) {
      TensorCollectives collectives(communicator, device, placement);
      body(collectives);
    });
  } catch (const Error& error) {
    if (failure_->code()) {
      closeGloo();
    }
    throw Failure(error);
  } catch (const Failure&) {
    throw;
  } catch (...) {
    failInTurn();  // Fail the group before the next call has its turn.
    throw currentFailure();
  }
}

bool Session::wasInterrupted() const {
  return interruptCount() != watch_.interrupts;
}

void Session::setTimeout(Milliseconds timeout) {
  checkProcess();
#ifdef ALLFOLD_TORCH_HAS_setTimeout
  if (const std::scoped_lock lock(mutex_); gloo_) {
    gloo_->setTimeout(timeout);
  }
#endif
  storeTimeout(timeout);
}

void Session::storeTimeout(Milliseconds timeout) {
  const auto limit = timeout.count() > 0 ? std::min(timeout, kLongestTimeout) : kLongestTimeout;
  timeout_.store(limit, std::memory_order_relaxed);
  queue_->setTimeout(limit);
  if (peerCalls_) {
    peerCalls_->setTimeout(limit);
  }
}

void Session::abort() {
  stop([](Communicator& communicator) { communicator.abort(); });
}

void Session::failCall() {
  stop(detail::Adapter::failCall);
}

void Session::stop(void (*how)(Communicator&)) {
  if (inForkedChild()) {
    return;
  }
  if (const std::scoped_lock lock(mutex_); communicator_) {
    how(*communicator_);
  }
  queue_->cancelReservations();
  const CallQueue::Turn turn(*queue_);
  closeGloo();
}

void Session::failInTurn() {
  if (communicator_) {
    detail::Adapter::failCall(*communicator_);
    queue_->cancelReservations();
    closeGloo();
  }
}

void Session::close() {
  if (inForkedChild()) {
    return;
  }
  std::optional<Communicator> communicator;  // Destroyed last, with the last use of the gloo group.
  std::unique_ptr<detail::Transport> overGloo;
  GlooGroup gloo;
  ConnectGloo connectGloo;  // Holds a reference to the store.
  {
    const CallQueue::Turn turn(*queue_);
    if (peerCalls_) {
      peerCalls_->close();
    }
    const std::scoped_lock lock(mutex_);
    closed_.store(true, std::memory_order_relaxed);
    gloo.swap(gloo_);
    communicator.swap(communicator_);
    overGloo.swap(ownedOverGloo_);
    connectGloo.swap(connectGloo_);
    worldSetUp_.reset();
    overGloo_ = nullptr;
  }
  queue_->drain();
  queue_->close();
}

}  // namespace allfold::pytorch
