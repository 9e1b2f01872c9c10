#include "peer_calls.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include "arguments.h"
#include "failure.h"
#include "interrupt.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

using detail::PeerCall;

/// While this guard lives, copies of tensors are hidden from autograd and from the caller's
/// dispatch modes.
struct UnseenCopies {
  at::AutoDispatchBelowADInplaceOrView belowAutograd;
  c10::impl::ExcludeDispatchKeyGuard withoutModes{c10::python_ks};
};

void throwAsFailure(const PeerCall& call) try { call.throwIfFailed(); } catch (const Error& error) {
  throw Failure(error);
}

PeerCall::Arguments barrierMessage(bool isSend, int peer) {
  return {isSend, nullptr, 0, DataType::uint8, peer, PeerCall::kMonitoredBarrierTag};
}

// The error for ranks that missed a monitored barrier. It has the gloo backend's wording, which
// programs and people search for.
Error lateness(const std::list<PeerCall>& arrivals, std::chrono::milliseconds timeout,
               bool namesAll) noexcept try {
  std::string ranks;
  int first = Error::kNoRank;
  for (const PeerCall& call : arrivals) {
    if (!call.isDone() && (namesAll || ranks.empty())) {
      first = ranks.empty() ? call.arguments.peer : first;
      ranks += detail::concat(ranks.empty() ? "" : ", ", call.arguments.peer);
    }
  }
  return {ErrorCode::timeout,
          detail::concat(namesAll ? "Ranks " : "Rank ", ranks,
                         " failed to pass monitoredBarrier in ", timeout.count(), " ms"),
          first};
} catch (...) {
  return detail::currentError();
}

}  // namespace

/// The Work of a send or receive. It completes on whichever thread first sees that the call has
/// ended.
class PeerWork final : public Work {
 public:
  PeerWork(std::shared_ptr<PeerCalls> owner, int rank, const WorkInfo& info,
           std::list<PeerCalls::TensorCall> call)
      : Work(rank, 0, info), owner_(std::move(owner)), calls_(std::move(call)) {
    owner_->messenger_->post(this->call(), false);
  }
  PeerWork(const PeerWork&) = delete;
  PeerWork& operator=(const PeerWork&) = delete;

  ~PeerWork() override {
    if (!call().isDone()) {
      owner_->adopt(calls_);
    }
  }

  /// A given `timeout` replaces the group's. If it expires, wait() throws and the call stays open.
  bool wait(std::chrono::milliseconds timeout) override {
    const ReportedCall reported(owner_->report_.get(), call().arguments.isSend ? "send" : "recv", 0,
                                std::nullopt);
    detail::WaitPolicy policy = owner_->policy();
    detail::Messenger::Deadline deadline;
    if (timeout != kNoTimeout && timeout < std::chrono::years(100)) {
      deadline = std::chrono::steady_clock::now() + timeout;
      policy.timeout = {};
    }
    owner_->messenger_->wait(call(), policy, deadline);
    if (!call().isDone()) {
      throw Failure(detail::timeoutOf(timeout, call().arguments.peer));
    }
    settle();
    return Work::wait(kNoTimeout);
  }

  bool isCompleted() override {
    if (owner_->messenger_->test(call())) {
      settle();
    }
    return Work::isCompleted();
  }

  int sourceRank() const override { return calls_.front().call.sender; }

  // The program may never wait for or test this Work, so a worker thread waits for the call, and
  // runs the future's callbacks.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    if (!isCompleted() && !hasWaiter_.test_and_set()) {
      owner_->workers_->run(
          detail::Workers::Signals::leftAlone,
          [self = c10::intrusive_ptr<PeerWork>::reclaim_copy(this), policy = owner_->policy()] {
            self->owner_->messenger_->wait(self->call(), policy);
            self->settle();
          });
    }
    return Work::getFuture();
  }

 private:
  PeerCall& call() { return calls_.front().call; }

  void settle() noexcept {
    if (isSettling_.test_and_set()) {
      return;
    }
    std::exception_ptr error;
    try {
      throwAsFailure(call());
      if (!call().arguments.isSend) {
        const UnseenCopies unseen;
        calls_.front().operand.writeBack();
      }
    } catch (...) {
      error = std::current_exception();
    }
    complete(error);
  }

  std::shared_ptr<PeerCalls> owner_;
  // Holds one call. A list lets adopt() take the call over without changing its address.
  std::list<PeerCalls::TensorCall> calls_;
  std::atomic_flag isSettling_;  // Both flags are sequentially consistent, and set once.
  std::atomic_flag hasWaiter_;
};

detail::WaitPolicy PeerCalls::policy() const {
  detail::WaitPolicy policy = messenger_->policy();
  policy.timeout = timeout_.load(std::memory_order_relaxed);
  policy.interrupted = [before = interruptCount()] { return interruptCount() != before; };
  return policy;
}

c10::intrusive_ptr<c10d::Work> PeerCalls::start(c10d::OpType type, at::TensorList tensors, int rank,
                                                int peer, int tag) try {
  freeEndedCalls();
  const bool isSend = type == c10d::OpType::SEND;
  const bool isFromAny = type == c10d::OpType::RECVANYSOURCE;
  const char* what = isSend ? "send" : "recv";
  if (tensors.size() != 1) {
    detail::refuse(what, " takes one tensor, not ", tensors.size());
  }
  const at::Tensor& tensor = tensors.front();
  isSend ? ArgumentChecks::readable(tensor) : ArgumentChecks::writable(tensor);
  const UnseenCopies unseen;
  Operand operand(tensor, 1, at::kCPU, Operand::Form::contiguous);
  const PeerCall::Arguments arguments{isSend,
                                      operand.data(),
                                      operand.count(),
                                      typeToMove(tensor),
                                      isFromAny ? PeerCall::kAnyPeer : peer,
                                      tag};
  messenger_->check(arguments, what, isFromAny);
  const ReportedCall reported(report_.get(), isSend ? "send" : "recv", 0, arguments.bytes);
  std::list<TensorCall> call;
  call.emplace_back(std::move(operand), arguments);
  const WorkInfo info{detail::Collective::barrier, type, isSend ? "allfold:send" : "allfold:recv",
                      tensors, tensors};
  return c10::make_intrusive<PeerWork>(shared_from_this(), rank, info, std::move(call));
} catch (...) {
  // A system error, such as a lack of memory, fails the messenger. Otherwise the peer would match
  // this rank's next message in the place of this one.
  const Error error = detail::currentError(rank);
  if (error.code() == ErrorCode::system) {
    messenger_->fail(error);
  }
  throw currentFailure();
}

void PeerCalls::monitoredBarrier(int rank, int size, Milliseconds timeout, bool namesAll) try {
  detail::WaitPolicy own = policy();
  own.timeout += timeout;  // Rank 0 alone decides who is late, so no other wait may end first.
  const auto run = [&](bool isSend, int peer) {
    PeerCall call(barrierMessage(isSend, peer));
    messenger_->run(call, own);
  };
  if (rank != 0) {
    run(true, 0);
    run(false, 0);
    return;
  }
  std::list<PeerCall> arrivals;
  for (int peer = 1; peer < size; ++peer) {
    arrivals.emplace_back(barrierMessage(false, peer));
  }
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::ranges::for_each(arrivals, [&](PeerCall& call) { messenger_->post(call, true); });
  std::ranges::for_each(arrivals, [&](PeerCall& call) { messenger_->wait(call, own, deadline); });
  if (!std::ranges::all_of(arrivals, &PeerCall::isDone)) {
    messenger_->fail(lateness(arrivals, timeout, namesAll));
  }
  std::ranges::for_each(arrivals, &PeerCall::throwIfFailed);
  for (int peer = 1; peer < size; ++peer) {
    run(true, peer);
  }
} catch (const Error& error) {
  throw Failure(error);
}

void PeerCalls::close() {
  flush();
  cancel();
  freeEndedCalls();
}

void PeerCalls::adopt(std::list<TensorCall>& call) {
  const std::scoped_lock lock(mutex_);
  adopted_.splice(adopted_.end(), call);
}

// Freeing a tensor may take the GIL, so it is not done under the lock.
void PeerCalls::freeEndedCalls() {
  std::list<TensorCall> ended;
  const std::scoped_lock lock(mutex_);
  for (auto next = adopted_.begin(); next != adopted_.end();) {
    if (const auto each = next++; each->call.isDone()) {
      ended.splice(ended.end(), adopted_, each);
    }
  }
}

}  // namespace allfold::pytorch
