#include <allfold/communicator.h>

#include "comm/adapter.h"
#include "comm/state.h"

namespace allfold {

Communicator detail::Adapter::assemble(std::shared_ptr<RankMap> map, MailboxLease&& mailbox,
                                       std::unique_ptr<Transport> network,
                                       std::chrono::milliseconds timeout) {
  return Communicator(
      new Communicator::State(std::move(map), std::move(mailbox), std::move(network), timeout));
}

detail::Engine& detail::Adapter::engineOf(Communicator& communicator) {
  return communicator.state().engine;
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
  return state().engine.settings().mode;
}
Compression Communicator::compression() const {
  return state().engine.settings().compression;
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
  return engineOf(communicator).setTimeout(timeout);
}

void detail::Adapter::setInterrupt(Communicator& communicator, std::function<bool()> interrupted) {
  engineOf(communicator).policy().interrupted = std::move(interrupted);
}

void detail::Adapter::setAssist(Communicator& communicator, Nanoseconds (*assist)()) {
  engineOf(communicator).policy().assist = assist;
}

detail::CallCompression& detail::Adapter::compressionOf(Communicator& communicator) {
  return engineOf(communicator).compression();
}

std::shared_ptr<detail::Messenger> detail::Adapter::messengerOf(Communicator& communicator) {
  Engine& engine = engineOf(communicator);
  return engine.hasPipes() ? engine.messenger() : nullptr;
}

std::shared_ptr<const detail::Roster> detail::Adapter::rosterOf(Communicator& communicator) {
  return engineOf(communicator).map()->roster;
}

bool detail::Adapter::hasLostPeer(Communicator& communicator) {
  return engineOf(communicator).hasLostPeer();
}

const detail::Topology& detail::Adapter::topologyOf(Communicator& communicator) {
  return engineOf(communicator).map()->topology;
}

uint64_t detail::Adapter::rankSetIdOf(Communicator& communicator) {
  return engineOf(communicator).map()->identity | 1;
}

const detail::Settings& detail::Adapter::settingsOf(Communicator& communicator) {
  return engineOf(communicator).settings();
}

detail::Transport& detail::Adapter::networkOf(Communicator& communicator) {
  return engineOf(communicator).network();
}

detail::HostLevel* detail::Adapter::onlyHostOf(Communicator& communicator) {
  return engineOf(communicator).router().onlyHost();
}

bool detail::Adapter::postEarly(Communicator& communicator, const Arguments& arguments) {
  return engineOf(communicator).postEarly(arguments);
}

void detail::Adapter::fail(Communicator& communicator, const Error& error) {
  engineOf(communicator).fail(error);
}

void Collectives::drain() {
  state().drain();
}

std::shared_ptr<const detail::FailureState> detail::Adapter::failureOf(Communicator& communicator) {
  return engineOf(communicator).failure();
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
