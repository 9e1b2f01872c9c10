// Nothing here waits inside a catch block: a call may be running on a fiber, and the C++ runtime
// keeps one stack of active handlers per thread.
#include "comm/engine.h"

#include <allfold/reduce.h>

#include "base/errors.h"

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

Engine::Host::Host(AttendedSegment segment, const Membership& membership, const Topology& topology,
                   const WaitPolicy& policy, Transport& network)
    : group(
          std::move(segment),
          [&] {
            const auto members = topology.members(topology.hostOf(network.rank()));
            return std::vector(members.begin(), members.end());
          }(),
          membership.parts, topology.indexOnHost(network.rank()), policy, network),
      rings(group) {
  if (topology.hostCount() == 1) {
    collectives.emplace(group);
  }
}

Engine::Engine(const Connector& connect, const Options& options)
    : membership_(rendezvous(connect, options, policy_)),
      network_(*membership_.network),
      topology_(membership_.hostLabels),
      host_(membership_.segment ? std::make_unique<Host>(std::move(*membership_.segment),
                                                         membership_, topology_, policy_, network_)
                                : nullptr),
      checker_(network_.rank(), network_.size()),
      planner_(topology_, membership_.settings, membership_.settings.log && network_.rank() == 0),
      opening_(network_, policy_),
      executor_(topology_, network_, host_ ? &host_->rings : nullptr, memory_, policy_),
      deviceCalls_(topology_, network_.rank(), host_ ? &host_->rings : nullptr,
                   membership_.settings, policy_, [this](const Call& call) { perform(call); }) {
  if (membership_.settings.log) {
    logLine(concat("rank ", network_.rank(), ": ", describe()));
  }
  if (host_ && host_->collectives) {
    network_.setIdle();
  } else if (host_) {
    policy_.checkHost = [&group = host_->group] { group.throwIfFailed(); };
  }
  membership_.network.get_deleter().abandons = false;
}

std::string Engine::describe() const {
  const Settings& settings = membership_.settings;
  std::string route(network_.name());
  if (host_ && host_->collectives) {
    route = concat("shared memory (one-shot to ", host_->collectives->oneShotBytes(), " bytes)");
  } else if (host_) {
    route = "shared memory and " + route;
  }
  return concat(topology_.size(), topology_.size() == 1 ? " rank on " : " ranks on ",
                topology_.hostCount(), topology_.hostCount() == 1 ? " host" : " hosts", ", ", route,
                ", ", instructionSet(), ", ", allfold::name(settings.mode), " mode, algorithm ",
                algorithmText(settings.algorithm, settings.bcubeBase));
}

// Any exception may leave this rank out of step with the others, so it ends the communicator.
template <typename Action>
void Engine::guard(Action action) {
  if (failure_) {
    throw reworded(*failure_, "the communicator has failed: ");
  }
  CommonError common;
  try {
    common = action();
  } catch (...) {
    fail(currentError(network_.rank()));
  }
  if (common) {
    throw Error(*common);
  }
}

void Engine::run(const Arguments& arguments) {
  guard([&] { return call(arguments); });
}

Engine::CommonError Engine::call(const Arguments& arguments) {
  std::string refusal;
  const Call call = [&] {
    try {
      return checker_.check(
          arguments, arguments.after != nullptr ? &deviceCalls_.attach(*arguments.after) : nullptr);
    } catch (const Error& error) {
      if (isOutOfMemory(error)) {
        throw;
      }
      refusal = concat(name(arguments.collective), ": ", reasonOf(error));
      return Call{{Description::refused}};
    }
  }();
  const std::optional<Agreement> dispute = attempt(call, arguments);
  if (host_) {
    host_->group.finishCall();
  }
  if (dispute) {
    return dispute->refused()
               ? fetchError(ErrorCode::invalidArgument, dispute->greatestRank, Note(refusal))
               : dispute->mismatch();
  }
  // A reducer that threw did not stop the call, so the ranks are in step to compare notes.
  if (call.reducer.thrown != nullptr) {
    return together([&] { reportThrown(checker_.takeThrown(), arguments.reduction.name()); });
  }
  return std::nullopt;
}

// Returns the verdict if the ranks do not agree.
std::optional<Agreement> Engine::attempt(const Call& call, const Arguments& arguments) try {
  policy_.throwIfAborted();
  if (arguments.after != nullptr && call.description.kind != Description::refused) {
    deviceCalls_.run(call, arguments);
  } else if (call.description.collective == Collective::fusedAllreduce) {
    fusion_.run(call, arguments.buffers, [&](const Call& part) { perform(part); });
  } else {
    perform(call);
  }
  return std::nullopt;
} catch (const Dispute& dispute) {
  return dispute.agreement;
}

void Engine::perform(const Call& call) {
  const Settings& settings = membership_.settings;
  HostCollectives* local = host_ && host_->collectives ? &*host_->collectives : nullptr;
  if (local != nullptr &&
      (settings.algorithm <= Algorithm::direct || call.collective != Collective::allreduce)) {
    local->run(call);
    return;
  }
  if (call.collective == Collective::barrier) {
    opening_.run(call, false);
    return;
  }
  if (topology_.size() == 1 && call.plainInput()) {
    const void* own = call.in;
    call.finishFrom({&own, 1}, 0);
    return;
  }
  const bool relaxed =
      settings.mode == Mode::relaxed && call.reducer.refoldable && call.reducer.commutes;
  const Reducer reducer = relaxed ? call.reducer.within(Form::element) : call.reducer;
  const Plan plan =
      planner_.plan(call.collective, call.count, reducer, relaxed ? Mode::relaxed : Mode::exact);
  if (local != nullptr) {
    local->open(call.description);
  } else {
    const bool rides = plan.rides && call.inputBytes(topology_.size()) <= opening_.capacity();
    opening_.run(call, rides);
    if (rides) {
      return;
    }
  }
  executor_.run(call, reducer, plan);
}

// All ranks know that `rank` has a complaint, so they can fetch its words with one more call.
Error Engine::fetchError(ErrorCode code, int rank, Note reason) {
  const CommonError other = call(
      {Collective::broadcast, &reason, &reason, sizeof(reason), {DataType::uint8, Op::sum}, rank});
  return other ? *other : Error(code, concat("on rank ", rank, ", ", reason.text()), rank);
}

void Engine::abort(ErrorCode code) noexcept {
  // Sequentially consistent, so that fail() sees both after a wake-up.
  if (!policy_.aborted.load()) {
    abortCode_.store(code);
  }
  policy_.aborted.store(true);
  if (host_) {
    host_->group.markFailed(network_.rank());
  }
  network_.interrupt();
}

std::chrono::milliseconds Engine::setTimeout(std::chrono::milliseconds timeout) {
  timeout = std::clamp(timeout, std::chrono::milliseconds::zero(), kLongestTimeout);
  network_.setTimeout(timeout);
  return std::exchange(policy_.timeout, timeout);
}

void Engine::fail(Error error) {
  const int rank = network_.rank();
  if (policy_.aborted.load()) {  // Whatever broke, abort() broke it.
    if (abortCode_.load() == ErrorCode::aborted) {
      error = makeError(ErrorCode::aborted, "the communicator was aborted", rank);
    } else if (error.code() != ErrorCode::system) {
      error = makeError(ErrorCode::system, "this rank lacked the resources to start a call", rank);
    }
  }
  failure_ = failure_.value_or(error);
  const int culprit = error.rank() == Error::kNoRank ? rank : error.rank();
  if (host_) {
    host_->group.markFailed(culprit);
  }
  network_.blame(culprit);
  if (!deviceCalls_.abandon()) {
    error = reworded(error, "", "; the GPU is still busy, so keep the call's buffers allocated");
  }
  if (!network_.abandon()) {
    opening_.leakBuffers();
    memory_.leak();
    deviceCalls_.leakBuffers();
    fusion_.leakBuffers();
    throw reworded(
        error, "",
        "; the network could not cancel every message, so keep the call's buffers allocated");
  }
  throw std::move(error);
}

// Runs a local step on every rank. If it throws an Error on any, all return it.
template <typename Step>
Engine::CommonError Engine::together(Step step) {
  int32_t firstFailed = topology_.size();
  Note reason;
  try {
    step();
  } catch (const Error& error) {
    firstFailed = network_.rank();
    reason = Note(reasonOf(error));
  }
  if (CommonError error = call(
          {Collective::allreduce, &firstFailed, &firstFailed, 1, {DataType::int32, Op::min}})) {
    return error;
  }
  return firstFailed < topology_.size() ? fetchError(ErrorCode::system, firstFailed, reason)
                                        : CommonError();
}

std::shared_ptr<void> Engine::allocate(size_t bytes) {
  Mapping memory;
  guard([&] {
    CommonError error = call({.collective = Collective::allocate, .count = bytes});
    if (error || bytes == 0) {
      return error;
    }
    return host_ && host_->collectives && membership_.courier
               ? allocateShared(bytes, memory)
               : together([&] { memory = mapPrivate(bytes); });
  });
  return memory;
}

Engine::CommonError Engine::allocateShared(size_t bytes, Mapping& memory) {
  Courier& courier = *membership_.courier;
  const size_t partBytes = roundUp(bytes, kPartAlignment);
  const auto parts = static_cast<size_t>(topology_.size());
  const auto own = static_cast<size_t>(network_.rank());
  Mapping mapping;
  CommonError error = together([&] { courier.offer(partBytes * parts); });
  if (!error) {
    error = together([&] { mapping = mapSegment(courier.take(), partBytes, parts, own); });
  }
  if (!error) {
    host_->collectives->sharedBuffers().add(++allocations_, mapping, partBytes);
    memory = {mapping, mapping.get() + own * partBytes};
  }
  return error;
}

}  // namespace allfold::detail
