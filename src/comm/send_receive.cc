// Communicator's sends and receives.
#include "base/buffer_checks.h"
#include "comm/state.h"
#include "p2p/messenger.h"

namespace allfold {
namespace {

using detail::Messenger;
using detail::PeerCall;

class OpenPeerCall final : public detail::Job {
 public:
  OpenPeerCall(std::shared_ptr<Messenger> messenger, const PeerCall::Arguments& arguments)
      : messenger_(std::move(messenger)), call_(arguments) {
    messenger_->post(call_, false);
  }

  // Under MPI, asynchronous collectives may advance only inside tests and waits, so this test
  // drives them too.
  bool test() noexcept override {
    if (const auto assist = messenger_->policy().assist; assist != nullptr && !call_.isDone()) {
      assist();
    }
    return messenger_->test(call_);
  }

  const detail::Outcome& wait() noexcept override {
    messenger_->wait(call_, messenger_->policy());
    return call_;
  }

 private:
  std::shared_ptr<Messenger> messenger_;
  PeerCall call_;
};

PeerCall::Arguments checked(const Messenger& messenger, const detail::PeerArguments& given) {
  const char* what = given.isSend ? "send" : "receive";
  if (const char* conflict = detail::typeConflict(given.buffer.pointee, {}, given.type)) {
    detail::refuse(what, ": ", conflict);
  }
  const PeerCall::Arguments arguments{
      given.isSend,
      const_cast<void*>(given.buffer.data),  // Only a receive writes to it.
      detail::checkedBytes(given.count, sizeOf(given.type)),
      given.type,
      given.peer,
      given.tag};
  messenger.check(arguments, what);
  return arguments;
}

// Runs `prepare`, and fails the communicator on a system error such as lack of memory. If this rank
// carried on, its next message would be matched in place of the one that it skipped.
template <typename Prepare>
auto orFail(detail::Engine& engine, Prepare prepare) try {
  return prepare(engine.messenger());
} catch (...) {
  const Error error = detail::currentError(engine.network().rank());
  if (error.code() == ErrorCode::system) {
    engine.abort(error.code());
  }
  throw Error(error);
}

}  // namespace

size_t Communicator::runWithPeer(const detail::PeerArguments& arguments) {
  detail::Engine& engine = state().engine;
  PeerCall call(
      orFail(engine, [&](const auto& messenger) { return checked(*messenger, arguments); }));
  Messenger& messenger = *engine.messenger();
  messenger.run(call, messenger.policy());
  return call.receivedBytes / sizeOf(arguments.type);
}

Request Communicator::startWithPeer(const detail::PeerArguments& arguments) {
  const auto start = [&](const std::shared_ptr<Messenger>& messenger) {
    return std::make_shared<OpenPeerCall>(messenger, checked(*messenger, arguments));
  };
  return {orFail(state().engine, start), nullptr};
}

}  // namespace allfold
