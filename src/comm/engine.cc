// Nothing here waits inside a catch block: a call may be running on a fiber, and the C++ runtime
// keeps one stack of active handlers per thread.
#include "comm/engine.h"

#include <allfold/reduce.h>

#include "comm/note.h"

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

void Engine::run(const Arguments& arguments) {
  if (failure_) {
    throw Error(failure_->code(), concat("the communicator has failed: ", reasonOf(*failure_)),
                failure_->rank());
  }
  std::string refusal;
  const Call call = [&] {
    try {
      return checker_.check(
          arguments, arguments.after != nullptr ? &deviceCalls_.attach(*arguments.after) : nullptr);
    } catch (const Error& error) {
      refusal = concat(name(arguments.collective), ": ", reasonOf(error));
      return Call{{Description::refused}};
    }
  }();
  const std::optional<Agreement> dispute = attempt(call, arguments);
  if (host_) {
    host_->group.finishCall();
  }
  if (dispute) {
    if (dispute->refused()) {
      raiseEverywhere(ErrorCode::invalidArgument, dispute->greatestRank, refusal);
    }
    throw dispute->mismatch();
  }
  // A reducer that threw did not stop the call, so the ranks are in step to compare notes.
  if (call.reducer.thrown != nullptr) {
    together([&] { reportThrown(checker_.takeThrown(), arguments.reduction.name()); });
  }
}

// Returns the verdict if the ranks do not agree, which leaves them in step. Any other exception may
// not, so it ends the communicator.
std::optional<Agreement> Engine::attempt(const Call& call, const Arguments& arguments) {
  try {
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
  } catch (const Error& error) {
    fail(error);
  } catch (const std::exception& error) {
    fail(Error(ErrorCode::system, error.what(), network_.rank()));
  } catch (...) {
    fail(Error(ErrorCode::system, "a reduce function threw", network_.rank()));
  }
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
void Engine::raiseEverywhere(ErrorCode code, int rank, std::string_view reason) {
  Note note(reason);
  run({Collective::broadcast, &note, &note, sizeof(note), {DataType::uint8, Op::sum}, rank});
  throw Error(code, concat("on rank ", rank, ", ", note.text()), rank);
}

void Engine::abort() noexcept {
  policy_.aborted.store(true);  // Sequentially consistent, so that fail() sees it after a wake-up.
  if (host_) {
    host_->group.markFailed(network_.rank());
  }
  network_.interrupt();
}

void Engine::fail(Error error) {
  if (policy_.aborted.load()) {  // Whatever broke, abort() broke it.
    error = Error(ErrorCode::aborted, "the communicator was aborted", network_.rank());
  }
  failure_ = error;
  deviceCalls_.abandon();
  const int culprit = error.rank() == Error::kNoRank ? network_.rank() : error.rank();
  if (host_) {
    host_->group.markFailed(culprit);
  }
  network_.blame(culprit);
  if (!network_.abandon()) {
    opening_.leakBuffers();
    memory_.leak();
    deviceCalls_.leakBuffers();
    fusion_.leakBuffers();
    throw Error(error.code(),
                concat(reasonOf(error), "; ", network_.name(),
                       " could not cancel every message, so keep the call's buffers allocated"),
                error.rank());
  }
  throw std::move(error);
}

// Runs a local step on every rank. If it fails on any, all throw.
template <typename Step>
void Engine::together(Step step) {
  int32_t firstFailed = topology_.size();
  std::string reason;
  try {
    step();
  } catch (const Error& error) {
    firstFailed = network_.rank();
    reason = reasonOf(error);
  }
  run({Collective::allreduce, &firstFailed, &firstFailed, 1, {DataType::int32, Op::min}});
  if (firstFailed < topology_.size()) {
    raiseEverywhere(ErrorCode::system, firstFailed, reason);
  }
}

std::shared_ptr<void> Engine::allocate(size_t bytes) {
  run({.collective = Collective::allocate, .count = bytes});
  if (bytes == 0) {
    return nullptr;
  }
  Mapping mapping;
  if (!host_ || !host_->collectives || !membership_.courier) {
    together([&] { mapping = mapPrivate(bytes); });
    return mapping;
  }
  Courier& courier = *membership_.courier;
  const size_t partBytes = roundUp(bytes, kPartAlignment);
  const auto parts = static_cast<size_t>(topology_.size());
  const auto own = static_cast<size_t>(network_.rank());
  together([&] { courier.offer(partBytes * parts); });
  together([&] { mapping = mapSegment(courier.take(), partBytes, parts, own); });
  host_->collectives->sharedBuffers().add(++allocations_, mapping, partBytes);
  return {mapping, mapping.get() + own * partBytes};
}

}  // namespace allfold::detail
