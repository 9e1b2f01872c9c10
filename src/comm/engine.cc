// Nothing here waits inside a catch block: a call may be running on a fiber, and the C++ runtime
// keeps one stack of active handlers per thread.
#include "comm/engine.h"

#include <allfold/reduce.h>

#include "base/errors.h"
#include "comm/unequal.h"
#include "p2p/messenger.h"
#include "p2p/routes.h"
#include "progress/culprit.h"

namespace allfold::detail {

namespace {

void reportThrown(const std::exception_ptr& thrown, std::string_view reducer) {
  std::string reason = "an exception of unknown type";
  try {
    if (!thrown) {
      return;
    }
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    reason = reasonOf(error);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the reason is set already.
  }
  throw Error(ErrorCode::system, concat("the reducer '", reducer, "' threw: ", reason));
}

}  // namespace

Engine::Engine(std::shared_ptr<RankMap> map, MailboxLease mailbox,
               std::unique_ptr<Transport> network, std::chrono::milliseconds timeout)
    : map_(std::move(map)),
      policy_(map_->roster->policy),
      host_(map_->members().size() > 1
                ? std::make_optional<HostGroup>(std::move(mailbox), map_->members(),
                                                map_->topology.indexOnHost(map_->rank), policy_,
                                                *network)
                : std::nullopt),
      network_(std::move(network)),
      router_(*map_, *network_, host(), monitor_, policy_),
      checker_(map_->rank, network_->size(), settings().compression),
      deviceCalls_(map_->topology, map_->rank, settings(), policy_,
                   [this](const Call& call) { router_.perform(call); }),
      firstTimeout_(timeout) {
  if (settings().log) {
    logLine(concat("rank ", map_->rank, ": ", describe()));
  }
  policy_.spansHosts = map_->topology.hostCount() > 1;
  policy_.check = [this](bool sleeps) {
    failure_->throwIfAborted();
    if (sleeps) {
      monitor_.check(*network_);
    }
  };
  setTimeout(timeout);
  monitor_.watch(host());
  network_->watchWith(monitor_);
  if (network_->connectsOnDemand() && map_->members().front() == map_->rank) {
    relay_.emplace(*network_, host());
  }
}

Engine::~Engine() {
  if (messenger_) {
    messenger_->drain();
    messenger_->flush(messenger_->policy());
    messenger_->close();
  }
}

// The messenger gets a policy of its own, since a collective on another thread may be using
// policy_.
const std::shared_ptr<Messenger>& Engine::makeMessenger() {
  if (const std::scoped_lock lock(messengerMutex_); !messenger_) {
    if (!hasPipes()) {
      refuse("between hosts, sends and receives need MPI, or Gloo over TCP or TLS");
    }
    WaitPolicy policy = map_->roster->policy;
    policy.timeout = firstTimeout_;
    const auto fail = [this](const Error& error) {
      failure_->abort(error);
      interrupt(network_->culpritOf(error));
    };
    // A send cannot measure the link, since that takes all ranks.
    const auto packs = [this] {
      return router_.packsOn(LinkProbe::lastKnown(*network_, settings().pinnedLink));
    };
    messenger_ = std::make_shared<Messenger>(
        routePipes(map_->topology, host(), *network_, firstTimeout_, packs),
        Messenger::Owner{*network_, failure_, fail}, policy);
    hasMessenger_.store(true, std::memory_order_release);  // Publishes messenger_.
  }
  return messenger_;
}

std::string Engine::describe() const {
  const Settings& settings = map_->roster->settings;
  const int hosts = map_->topology.hostCount();
  return concat(
      network_->size(), network_->size() == 1 ? " rank on " : " ranks on ", hosts,
      hosts == 1 ? " host, " : " hosts, ", router_.route(), ", ", instructionSet(), ", ",
      allfold::name(settings.mode), " mode, algorithm ",
      algorithmText(settings.algorithm, settings.bcubeBase),
      settings.compression != Compression::automatic
          ? concat(", ",
                   settings.compression == Compression::none ? "no"
                                                             : allfold::name(settings.compression),
                   " compression")
          : "");
}

// A rank whose check fails still takes part in the handshake, to say so.
template <typename Check>
const Call& Engine::checked(Collective collective, Check check) try {
  return check();
} catch (const Error& error) {
  if (isOutOfMemory(error)) {
    throw;
  }
  const bool mismatch = error.code() == ErrorCode::mismatch;
  ownError_ = {mismatch ? error.code() : ErrorCode::invalidArgument,
               ErrorText(concat(name(collective), ": ", reasonOf(error)))};
  static constexpr Call kRefused{{CallSignature::refused}};
  return kRefused;
}

bool Engine::postEarly(const Arguments& arguments) {
  bool posted = false;
  guard([&] {
    const Call& call = checked(arguments.collective,
                               [&]() -> const Call& { return checker_.check(arguments, nullptr); });
    posted = call.signature.kind != CallSignature::refused && router_.postEarly(call);
    return CommonError();
  });
  return posted;
}

Engine::CommonError Engine::call(const Arguments& arguments) {
  if (arguments.waiting == Waiting::forGivers && router_.onlyHost() != nullptr) {
    router_.onlyHost()->handshake.addToHistory(arguments.collective, arguments.root);
  }
  const Call& call = checked(arguments.collective, [&]() -> const Call& {
    return checker_.check(
        arguments, arguments.after != nullptr ? &deviceCalls_.attach(*arguments.after) : nullptr);
  });
  const std::optional<Agreement> verdict = call.pattern().extra == Extra::pairCounts
                                               ? attemptPairwise(call, arguments)
                                               : attempt(call, arguments);
  if (verdict && !verdict->refused()) {
    return verdict->mismatch();
  }
  // Fetching the reason takes all ranks, and some may have run ahead or started later calls.
  if (verdict) {
    return arguments.waiting == Waiting::forAll
               ? fetchError(verdict->greatestRank)
               : Error(ErrorCode::invalidArgument,
                       concat("rank ", verdict->greatestRank, " gave an invalid argument"),
                       verdict->greatestRank);
  }
  // A reducer that threw did not stop the call, so the ranks are in step to compare notes.
  if (call.reducer.thrown != nullptr) {
    return runOnEachRank([&] { reportThrown(checker_.takeThrown(), arguments.reduction.name()); });
  }
  return std::nullopt;
}

// Runs the call. If the ranks do not agree on it, this returns where they differ.
std::optional<Agreement> Engine::attempt(const Call& call, const Arguments& arguments) try {
  failure_->throwIfAborted();
  if (arguments.after != nullptr && call.signature.kind != CallSignature::refused) {
    deviceCalls_.run(call, arguments);
  } else if (call.bufferReducer != nullptr) [[unlikely]] {
    bufferFold_.run(call, arguments.buffers, hasPipes() ? messenger().get() : nullptr);
  } else if (patternOf(call.signature.collective).extra == Extra::bufferList) {
    fusion_.run(call, arguments.buffers, [&](const Call& part) { router_.perform(part); });
  } else if (call.variable != nullptr && sharesOutLongBlocks(call)) {
    performUnequal(call, [&](const Call& part) { router_.perform(part); });
  } else {
    router_.perform(call);
  }
  return std::nullopt;
} catch (const CallMismatch& mismatch) {
  return mismatch.agreement;
}

// Whether a block that is much longer than the others runs as a broadcast or a reduce of its own.
// An allgather on one host gains nothing by that, since all ranks read a block where its owner has
// staged it. A compressed call must stay whole, since a reduce is never compressed.
bool Engine::sharesOutLongBlocks(const Call& call) const {
  return call.codec == nullptr && call.size > 1 &&
         (call.collective == Collective::reduceScatter ||
          (call.collective == Collective::allgather && map_->topology.hostCount() > 1));
}

// A rank knows only its own counts, so each first tells the others what it has for them.
std::optional<Agreement> Engine::attemptPairwise(Call call, const Arguments& arguments) {
  VariableCounts& counts = checker_.counts();
  const auto notices = counts.notices();
  if (auto verdict = attempt(call.helper(Collective::alltoall, notices.data(),
                                         &notices[notices.size() / 2], sizeof(notices.front())),
                             arguments)) {
    return verdict;
  }
  const auto accept = [&]() -> const Call& {
    counts.acceptNotices(call.rank);
    call.count = counts.largestBlock();
    return call;
  };
  return attempt(checked(arguments.collective, accept), arguments);
}

// All ranks know that `rank` has an error, so they can fetch its text with one more call.
Error Engine::fetchError(int rank) {
  const CommonError other = call({Collective::broadcast,
                                  &ownError_,
                                  &ownError_,
                                  sizeof(ownError_),
                                  {DataType::uint8, Op::sum},
                                  rank});
  return other
             ? *other
             : Error(ownError_.code, concat("on rank ", rank, ", ", ownError_.reason.text()), rank);
}

Engine::CommonError Engine::runOnEachRank(const std::function<void()>& step) {
  int32_t firstFailed = network_->size();
  try {
    step();
  } catch (const Error& error) {
    firstFailed = network_->rank();
    ownError_ = {ErrorCode::system, ErrorText(reasonOf(error))};
  }
  if (CommonError error = call(
          {Collective::allreduce, &firstFailed, &firstFailed, 1, {DataType::int32, Op::min}})) {
    return error;
  }
  return firstFailed < network_->size() ? fetchError(firstFailed) : CommonError();
}

void Engine::abort(ErrorCode code) noexcept {
  failure_->abort(code);
  interrupt(network_->rank());
}

void Engine::interrupt(int culprit) noexcept {
  if (host_) {
    host_->markFailed(culprit);
  }
  network_->interrupt(culprit);
}

std::chrono::milliseconds Engine::setTimeout(std::chrono::milliseconds timeout) {
  timeout = std::clamp(timeout, std::chrono::milliseconds::zero(), kLongestTimeout);
  network_->setTimeout(timeout);
  return std::exchange(policy_.timeout, timeout);
}

Error Engine::giveUp(Error error) noexcept {
  if (error.rank() != Error::kNoRank && !failure_->hasFailed() && !failure_->isAborted()) {
    error = error.code() == ErrorCode::timeout ? traceTimeout(error, host(), *network_)
                                               : traceLoss(error, host());
  }
  error = failure_->record(error, network_->rank());
  if (!deviceCalls_.abandon()) {
    error = reworded(error, "", "; the GPU is still busy, so keep the call's buffers allocated");
  }
  const int culprit = network_->culpritOf(error);
  if (host_) {
    host_->markFailed(culprit);
  }
  const bool leaks = !network_->abandon(culprit);
  router_.abandon(leaks);
  if (!leaks) {
    return error;
  }
  deviceCalls_.leakBuffers();
  fusion_.leakBuffers();
  bufferFold_.leakBuffers();
  return reworded(
      error, "",
      "; the network could not cancel every message, so keep the call's buffers allocated");
}

}  // namespace allfold::detail
