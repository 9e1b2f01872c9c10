#include <allfold/communicator.h>

#include "comm/engine.h"
#include "comm/runner.h"

namespace allfold {

struct Communicator::State {
  State(const detail::Connector& connect, const Options& options) : engine(connect, options) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { drain(); }

  void drain() noexcept {
    if (lastJob) {
      std::exchange(lastJob, nullptr)->wait();
    }
  }

  detail::Engine engine;
  std::unique_ptr<detail::Runner> runner;  // Made by the first asynchronous call.
  std::shared_ptr<detail::Job> lastJob;
};

Communicator::Communicator(const detail::Connector& connect, const Options& options)
    : state_(std::make_unique<State>(connect, options)) {}
Communicator::Communicator(Communicator&& other) noexcept = default;
Communicator& Communicator::operator=(Communicator&& other) noexcept = default;
Communicator::~Communicator() = default;

Communicator::State& Communicator::state() const {
  if (!state_) {
    detail::refuse("the communicator has been moved from");
  }
  return *state_;
}

int Communicator::rank() const {
  return state().engine.network().rank();
}
int Communicator::size() const {
  return state().engine.network().size();
}
Mode Communicator::mode() const {
  return state().engine.mode();
}
std::string Communicator::describe() const {
  return state().engine.describe();
}

SharedBuffer Communicator::allocate(size_t bytes) {
  state().drain();
  return {state().engine.allocate(bytes), bytes};
}

void Communicator::drain() {
  state().drain();
}

void Communicator::run(const detail::Arguments& arguments) {
  State& self = state();
  self.drain();
  self.engine.run(arguments);
}

Request Communicator::start(const detail::Arguments& arguments) {
  State& self = state();
  if (!self.runner) {
    self.runner = self.engine.network().allowsBackgroundThread() ? makeThreadRunner(self.engine)
                                                                 : makeFiberRunner(self.engine);
  }
  self.lastJob = self.runner->submit(arguments);
  return Request(self.lastJob);
}

Request& Request::operator=(Request&& other) noexcept {
  Request taken(std::move(other));
  job_.swap(taken.job_);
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
    job_->throwIfFailed();
  }
}

}  // namespace allfold
