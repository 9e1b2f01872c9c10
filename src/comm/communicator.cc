#include <allfold/communicator.h>

#include "base/errors.h"
#include "base/fork.h"
#include "comm/adapter.h"
#include "comm/engine.h"
#include "comm/runner.h"

namespace allfold {

struct Collectives::State {
  State(const detail::Connector& connect, const Options& options) : engine(connect, options) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { drain(); }

  void drain() noexcept {
    if (lastJob) {
      std::exchange(lastJob, nullptr)->wait();
    }
  }

  /// Runs what comes before the engine has the call. The other ranks go ahead if that throws.
  template <typename Prepare>
  void orFail(Prepare prepare) {
    std::optional<Error> error;
    try {
      prepare();
      return;
    } catch (...) {
      error = detail::currentError(engine.network().rank());
    }
    engine.abort(ErrorCode::system);  // Ends the earlier calls, so that the engine is free.
    drain();
    engine.fail(*error);
  }

  // Before the engine, so that nothing can fail once the other ranks have their communicators.
  std::shared_ptr<void> places = std::make_shared<char>();  // Each open request has a copy.
  detail::Engine engine;
  std::unique_ptr<detail::Runner> runner;  // Made by the first asynchronous call.
  std::shared_ptr<detail::Job> lastJob;
  detail::Birthplace birthplace;
};

Communicator::Communicator(const detail::Connector& connect, const Options& options) try
    : Collectives(new State(connect, options)) {
} catch (...) {
  throw detail::currentError();
}

Communicator::Communicator(Communicator&& other) noexcept
    : Collectives(std::exchange(other.state_, nullptr)) {}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Communicator taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Communicator::~Communicator() {
  if (state_ != nullptr && state_->birthplace.isHere()) {
    delete state_;
  }
}

Collectives::State& Collectives::state() const {
  if (state_ == nullptr) {
    detail::refuse("the communicator has been moved from");
  }
  if (!state_->birthplace.isHere()) {
    detail::refuse("the communicator belongs to the process that this one was forked from");
  }
  return *state_;
}

int Collectives::rank() const {
  return state().engine.network().rank();
}
int Collectives::size() const {
  return state().engine.network().size();
}
Mode Communicator::mode() const {
  return state().engine.mode();
}
std::string Communicator::describe() const try { return state().engine.describe(); } catch (...) {
  throw detail::currentError();
}

SharedBuffer Communicator::allocate(size_t bytes) {
  state().drain();
  return {state().engine.allocate(bytes), bytes};
}

void Communicator::abort() noexcept {
  if (state_ != nullptr && state_->birthplace.isHere()) {
    state_->engine.abort(ErrorCode::aborted);
  }
}

void detail::Adapter::failCall(Communicator& communicator) noexcept {
  if (communicator.state_ != nullptr && communicator.state_->birthplace.isHere()) {
    communicator.state_->engine.abort(ErrorCode::system);
  }
}

std::chrono::milliseconds detail::Adapter::setTimeout(Communicator& communicator,
                                                      std::chrono::milliseconds timeout) {
  return communicator.state().engine.setTimeout(timeout);
}

void detail::Adapter::setInterrupt(Communicator& communicator, std::function<bool()> interrupted) {
  communicator.state().engine.policy().interrupted = std::move(interrupted);
}

void detail::Adapter::stayAwake(Communicator& communicator) {
  communicator.state().engine.policy().assist = [] { return Nanoseconds::zero(); };
}

void Collectives::drain() {
  state().drain();
}

void Collectives::run(const detail::Arguments& arguments) {
  State& self = state();
  self.drain();
  if (stream_.mark == nullptr) {
    self.engine.run(arguments);
    return;
  }
  std::shared_ptr<detail::StreamMark> mark;
  self.orFail([&] { mark = stream_.mark(stream_.handle); });
  detail::Arguments onDevice = arguments;
  onDevice.after = mark.get();
  self.engine.run(onDevice);
}

Request Collectives::start(const detail::Arguments& arguments) {
  State& self = state();
  const bool full = std::cmp_greater(self.places.use_count(), kMaxRequests);
  static_assert(kMaxRequests == 65536);
  constexpr const char* kFull = "65536 asynchronous calls are open already; wait for some first";
  self.orFail([&] {
    if (!self.runner) {
      self.runner = self.engine.network().allowsBackgroundThread() ? makeThreadRunner(self.engine)
                                                                   : makeFiberRunner(self.engine);
    }
    // A refusal takes the call's place in the order, so the other ranks hear of it in theirs.
    self.lastJob =
        full
            ? self.runner->submit({.collective = arguments.collective, .objection = kFull}, nullptr)
            : self.runner->submit(arguments,
                                  stream_.mark != nullptr ? stream_.mark(stream_.handle) : nullptr);
  });
  if (full) {
    detail::refuse(kFull);
  }
  return {self.lastJob, self.places};
}

Request& Request::operator=(Request&& other) noexcept {
  Request taken(std::move(other));
  job_.swap(taken.job_);
  place_.swap(taken.place_);
  return *this;
}

Request::~Request() {
  if (job_) {
    job_->wait();
  }
}

bool Request::test() {
  if (job_ && !job_->test()) {
    return false;
  }
  wait();
  return true;
}

void Request::wait() {
  if (job_) {
    job_->wait();
    place_.reset();
    job_->throwIfFailed();
  }
}

}  // namespace allfold
