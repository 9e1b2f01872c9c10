#include <allfold/communicator.h>

#include "comm/adapter.h"
#include "comm/state.h"

namespace allfold {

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
  if (state_ != nullptr && state_->forkGeneration.isCurrent()) {
    delete state_;
  }
}

Collectives::State& Collectives::state() const {
  if (state_ == nullptr) {
    detail::refuse("the communicator has been moved from");
  }
  if (!state_->forkGeneration.isCurrent()) {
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
  return state().engine.membership().settings.mode;
}
Compression Communicator::compression() const {
  return state().engine.membership().settings.compression;
}
std::string Communicator::describe() const try { return state().engine.describe(); } catch (...) {
  throw detail::currentError();
}

std::string Communicator::describeLink() try {
  drain();
  return state().engine.router().describeLink();
} catch (...) {
  throw detail::currentError();
}

std::string Communicator::describeLastCall() try {
  drain();
  return state().engine.router().describeLastCall();
} catch (...) {
  throw detail::currentError();
}

void Communicator::abort() noexcept {
  if (state_ != nullptr && state_->forkGeneration.isCurrent()) {
    state_->engine.abort(ErrorCode::aborted);
  }
}

void detail::Adapter::failCall(Communicator& communicator) noexcept {
  if (communicator.state_ != nullptr && communicator.state_->forkGeneration.isCurrent()) {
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

void detail::Adapter::setAssist(Communicator& communicator, Nanoseconds (*assist)()) {
  communicator.state().engine.policy().assist = assist;
}

detail::CallCompression& detail::Adapter::compressionOf(Communicator& communicator) {
  return communicator.state().engine.compression();
}

const detail::Topology& detail::Adapter::topologyOf(Communicator& communicator) {
  return communicator.state().engine.router().topology();
}

detail::HostGroup* detail::Adapter::onlyHostOf(Communicator& communicator) {
  Router& router = communicator.state().engine.router();
  return router.peers() != nullptr ? router.host() : nullptr;
}

void detail::Adapter::fail(Communicator& communicator, Error error) {
  communicator.state().engine.fail(std::move(error));
}

void Collectives::drain() {
  state().drain();
}

std::shared_ptr<const detail::FailureState> detail::Adapter::failureOf(Communicator& communicator) {
  return communicator.state().engine.failure();
}

void Collectives::State::run(const detail::Arguments& arguments, const detail::Stream& stream) {
  drain();
  if (stream.mark == nullptr) {
    engine.run(arguments);
    return;
  }
  std::shared_ptr<detail::StreamMark> mark;
  orFail([&] { mark = stream.mark(stream.handle); });
  detail::Arguments onDevice = arguments;
  onDevice.after = mark.get();
  engine.run(onDevice);
}

void Collectives::run(const detail::Arguments& arguments) {
  state().run(arguments, stream_);
}

}  // namespace allfold
