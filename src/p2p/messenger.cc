// Nothing here waits inside a catch block, since it may be running on a fiber.
#include "p2p/messenger.h"

#include "base/buffer_checks.h"
#include "base/device_pointer.h"
#include "progress/peer_monitor.h"

namespace allfold::detail {
namespace {

using namespace std::chrono_literals;
using SteadyClock = std::chrono::steady_clock;

// A wait polls its own peer every time, and the other peers once in this many polls.
constexpr unsigned kPollsPerRound = 16;

// After another call's packet has moved, a wait stays awake for this many polls, since that call's
// pipe may be full or empty only for a moment.
constexpr int kPollsAwakeForOthers = 256;

// A wait polls up to this many times before it releases the lock, so that it sees a short message
// sooner.
constexpr int kSpinsWithLock = 16;

// After this many polls without progress, the peer may be blocked in a send too, so this rank
// buffers the peer's message. Doing that any sooner would often cost a needless copy.
constexpr unsigned kPollsUntilStuck = 512;

// The caller of an asynchronous call often waits for it at once, and waking a thread would cost
// more than the call. So while calls keep coming, the background thread looks for them by itself.
constexpr auto kLookEvery = 1ms;
constexpr auto kLookFor = 20ms;

// A send of at least this length wakes the background thread at once.
constexpr size_t kLongSendBytes = kMiB;

// A peer cannot wake a sleeping rank, so sleeps are capped to bound the latency that they add.
constexpr Nanoseconds kLongestSleep = 1ms;

}  // namespace

Messenger::Messenger(std::unique_ptr<Pipes> pipes, Owner owner, WaitPolicy policy)
    : owner_(std::move(owner)),
      rank_(owner_.network.rank()),
      size_(owner_.network.size()),
      policy_(std::move(policy)),
      backgroundPolicy_{.throttled = true},  // Polling would take the core from the program.
      pipes_(std::move(pipes)),
      matcher_(std::in_place, *pipes_, rank_, size_) {}

void Messenger::check(const PeerCall::Arguments& arguments, std::string_view what,
                      bool isFromAnyPeer) const {
  const int peer = arguments.peer;
  if (peer == rank_) {
    refuse(what, ": the peer is this rank itself, ", peer);
  }
  if ((peer < 0 || peer >= size_) && !isFromAnyPeer) {
    refuse(what, ": the peer must be from 0 to ", size_ - 1, ", not ", peer);
  }
  if (arguments.tag < 0) {
    refuse(what, ": the tag must not be negative, as ", arguments.tag, " is");
  }
  checkBuffer(arguments.data, arguments.bytes, "buffer");
  if (arguments.bytes > 0) {
    checkOnHost(arguments.data, "buffer");
  }
}

template <typename Step>
void Messenger::attempt(Step step) noexcept {
  if (!matcher_) {
    return;
  }
  try {
    if (!owner_.failure->code()) [[likely]] {
      step(*matcher_);
      return;
    }
  } catch (...) {
    owner_.fail(currentError(rank_));
  }
  end(owner_.failure->cause(rank_));
}

void Messenger::end(const Error& error) noexcept {
  if (matcher_) {
    matcher_->failAll(std::make_exception_ptr(error));
    matcher_.reset();
    error_ = error;
  }
}

void Messenger::post(PeerCall& call, bool waitsNext) noexcept {
  Lock lock(mutex_);
  bool isPosted = false;
  attempt([&](Matcher& matcher) {
    isPosted = true;
    matcher.post(call);
    if (!waitsNext && !call.isDone()) {
      startBackground(call.arguments.isSend && call.arguments.bytes >= kLongSendBytes);
    }
  });
  if (error_ && !call.isDone()) {
    call.finish(std::make_exception_ptr(
        isPosted ? *error_ : reworded(*error_, "the communicator has failed: ")));
  }
  const bool hasFiber = driver_ && isServing_ && !waitsNext;
  lock.unlock();
  if (hasFiber) {
    driver_->start();
  }
}

bool Messenger::advanceAll(Matcher& matcher) {
  const bool moved = matcher.advanceAll();
  if (const auto now = SteadyClock::now(); now >= nextCheck_) {
    nextCheck_ = now + PeerMonitor::kInterval;
    std::exception_ptr loss;
    try {
      matcher.checkPeers();
    } catch (const Error&) {
      loss = std::current_exception();
    }
    // Report a known failure before the lost peer, which may have left only because of that
    // failure.
    if (matcher.openCalls() > 0) {
      pipes_->check();
    }
    if (loss) {
      std::rethrow_exception(loss);
    }
  }
  return moved;
}

bool Messenger::test(PeerCall& call) noexcept {
  if (!call.isDone()) {
    const Lock lock(mutex_);
    attempt([&](Matcher& matcher) { advanceAll(matcher); });
  }
  return call.isDone();
}

struct Messenger::Wait {
  void restart() {
    backoff.emplace(policy, Backoff::kSpinsOnMemory);
    isLong = false;
    polls %= kPollsPerRound;
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): `backoff` is never empty.
  bool spin() { return backoff->spin(); }

  void rest() {
    const Nanoseconds sleep = backoff->rest(std::max(peer, Error::kNoRank));
    isLong = sleep > 0ns;
    if (isLong && awakePolls > 0) {
      yieldIfHarmless();
    } else {
      std::this_thread::sleep_for(std::min(sleep, kLongestSleep));
    }
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  int peer;
  bool isSend;
  const WaitPolicy& policy;
  std::optional<Backoff> backoff{std::in_place, policy, Backoff::kSpinsOnMemory};
  unsigned polls = 0;
  bool isLong = false;  // Whether the wait has lasted long enough to sleep.
  int awakePolls = 0;
};

bool Messenger::poll(Matcher& matcher, Wait& wait) {
  const bool hasPeer = wait.peer != PeerCall::kAnyPeer;
  for (int spins = 1; hasPeer; ++spins) {
    if (matcher.advance(wait.peer)) {
      return true;
    }
    if (spins == kSpinsWithLock || !wait.spin()) {
      break;
    }
  }
  ++wait.polls;
  if (wait.isSend && (wait.isLong || wait.polls >= kPollsUntilStuck)) {
    matcher.grantEarly();
  }
  if (!hasPeer) {
    return advanceAll(matcher);
  }
  if (wait.isLong || wait.polls % kPollsPerRound == 0) {
    wait.awakePolls = advanceAll(matcher) ? kPollsAwakeForOthers : std::max(wait.awakePolls - 1, 0);
  }
  return false;
}

template <typename Condition>
void Messenger::waitUntil(Condition isOver, int peer, bool isSend,
                          const WaitPolicy& policy) noexcept {
  waiters_.fetch_add(1, std::memory_order_relaxed);
  for (Wait wait{peer, isSend, policy}; !isOver();) {
    bool moved = false;
    Lock lock(mutex_);
    attempt([&](Matcher& matcher) { moved = poll(matcher, wait); });
    lock.unlock();
    try {
      if (moved) {
        wait.restart();
      } else if (!isOver() && !wait.spin()) {
        wait.rest();
      }
    } catch (...) {
      lock.lock();
      attempt([](Matcher& /*matcher*/) { throw; });
    }
  }
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

void Messenger::wait(PeerCall& call, const WaitPolicy& policy, Deadline deadline) noexcept {
  const auto isOver = [&] { return call.isDone() || (deadline && SteadyClock::now() > *deadline); };
  if (!call.isDone()) {
    waitUntil(isOver, call.arguments.peer, call.arguments.isSend, policy);
  }
}

void Messenger::fail(const Error& error) noexcept {
  const Lock lock(mutex_);
  attempt([&](Matcher& /*matcher*/) { throw Error(error); });
}

void Messenger::run(PeerCall& call, const WaitPolicy& policy) {
  post(call, true);
  wait(call, policy);
  call.throwIfFailed();
}

void Messenger::drain() noexcept {
  const auto isOver = [&] {
    const Lock lock(mutex_);
    return !matcher_ || matcher_->openCalls() == 0;
  };
  waitUntil(isOver, PeerCall::kAnyPeer, true, policy_);
}

void Messenger::flush(const WaitPolicy& policy) noexcept {
  const auto isOver = [&] {
    const Lock lock(mutex_);
    return !matcher_ || !matcher_->needsFlush();
  };
  waitUntil(isOver, PeerCall::kAnyPeer, true, policy);
}

void Messenger::close() noexcept {
  Lock lock(mutex_);
  if (matcher_ && matcher_->openCalls() == 0) {
    matcher_.reset();
  }
  error_ = makeError(ErrorCode::aborted, "the communicator has been destroyed", rank_);
  end(*error_);
  pipes_.reset();
  wanted_.notify_one();
  while (driver_ && isServing_) {
    lock.unlock();
    driver_->poller()(false);
    lock.lock();
  }
}

void Messenger::startBackground(bool atOnce) {
  ++backgroundCalls_;
  if (isServing_) {
    if (atOnce) {
      wanted_.notify_one();
    }
    return;
  }
  if (!driver_) {
    driver_ = owner_.network.makeDriver(backgroundPolicy_, [this] { serve(); });
  }
  if (!driver_) {
    workers_->run(Workers::Signals::blocked, [self = shared_from_this()] { self->serve(); });
  }
  isServing_ = true;
}

// The background loop. A thread sleeps while no call is open or another thread is waiting. A fiber
// does neither, since it runs only inside the program's own tests and waits.
void Messenger::serve() {
  std::optional<Backoff> backoff;
  Lock lock(mutex_);
  for (int idleLooks = 0; matcher_ && idleLooks < kLookFor / kLookEvery;) {
    const bool isIdle = matcher_->openCalls() == 0;
    if (driver_ && isIdle) {
      break;
    }
    if (!driver_ && (isIdle || waiters_.load(std::memory_order_relaxed) > 0)) {
      const uint64_t before = backgroundCalls_;
      wanted_.wait_for(lock, kLookEvery);
      const bool isWanted = backgroundCalls_ != before || (matcher_ && matcher_->openCalls() > 0);
      idleLooks = isWanted ? 0 : idleLooks + 1;
      backoff.reset();
      continue;
    }
    bool moved = false;
    attempt([&](Matcher& matcher) { moved = advanceAll(matcher); });
    if (moved || !backoff) {
      backoff.emplace(backgroundPolicy_, 0);
    }
    lock.unlock();
    if (!moved) {
      std::this_thread::sleep_for(std::min(backoff->rest(Error::kNoRank), kLongestSleep));
    }
    lock.lock();
  }
  isServing_ = false;
}

}  // namespace allfold::detail
