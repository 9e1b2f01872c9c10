// The routes of the calls that reduce.
//
// The standard has all ranks give a predefined operation the same datatype, so a rank can pass a
// call on by itself for its operation, predefined type or communicator. Any other reason may be one
// rank's alone, and the others must hear of it.
#include "preload/eager_reduction.h"
#include "preload/environment.h"
#include "preload/over_mpi.h"
#include "preload/routes.h"
#include "preload/user_operation.h"

namespace allfold::preload {
namespace {

// Across hosts, a smaller call with a user's operation gains less than a refusal would cost.
constexpr size_t kLeastUserBytesAcrossHosts = 512 * detail::kKiB;

void logGpuBuffer(const ReductionCall& call) noexcept {
  static std::atomic_flag logged;  // Relaxed: it guards no data.
  try {
    const char* cause = foreignGpuError(call.in);
    cause = cause == nullptr && call.gets ? foreignGpuError(call.out) : cause;
    if (cause != nullptr && environment().log && !logged.test_and_set(std::memory_order_relaxed)) {
      detail::logLine(detail::concat("a call goes to MPI, because ", cause));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the other ranks are waiting.
  }
}

/// A call that all ranks agree on first.
Outcome reduceTogether(CommState& state, const ReductionCall& call, const Reduction& reduction) {
  const bool onGpu = call.valid && !(call.inputIsOnHost() && call.outputIsOnHost());
  if (onGpu) [[unlikely]] {
    logGpuBuffer(call);
  }
  if (state.reduce(call, reduction, !call.valid || onGpu)) {
    return {};
  }
  return {onGpu ? Reason::gpu : Reason::refused};
}

/// The end of a call whose senders' data was not all in their entries. Nothing if it is the
/// engine's.
std::optional<Outcome> agreeOnLarge(EagerCall& eager, size_t bytes, EagerLabel::Data place) {
  eager.postEmpty(bytes, place);
  const Reason reason = eager.agreeWithAll();
  return reason != Reason::none ? std::optional(Outcome{reason}) : std::nullopt;
}

EagerLabel::Data placeOfPredefined(const ReductionCall& call) {
  return !call.valid                                     ? EagerLabel::invalid
         : call.inputIsOnHost() && call.outputIsOnHost() ? EagerLabel::inBuffer
                                                         : EagerLabel::inGpuBuffer;
}

Outcome reduceOnHost(CommState& state, const ReductionCall& call, const Reduction& reduction) {
  std::optional<Outcome> outcome;
  const std::optional<Error> mismatch = state.onRing([&](EagerRing& ring) {
    EagerCall eager(ring, state.comm(), call.call.row(), call.call.root, codeOf(reduction));
    const auto count = static_cast<size_t>(call.inCount);
    const size_t bytes = spanOf(call.datatype, count);
    if (!call.valid || !foldsInRing(state.comm(), call)) {
      outcome = agreeOnLarge(eager, bytes, placeOfPredefined(call));
      return eager.finish();
    }
    HostBuffers buffers(call);
    outcome = Outcome{};
    if (!call.gets) {
      postInput(eager, buffers.in, bytes);
    } else if (eager.awaitSenders() != EagerLabel::inEntry) {
      outcome = agreeOnLarge(eager, bytes, EagerLabel::inBuffer);
    } else if (eager.expectEverywhere(bytes); eager.agreed()) {
      foldEntries(eager, state.comm(), buffers.in, buffers.out, count, reduction);
      buffers.copyOut();
    }
    return eager.finish();
  });
  if (mismatch) {
    throw Error(*mismatch);
  }
  return outcome ? *outcome : reduceTogether(state, call, reduction);
}

// In MPI, the senders of a small call do not wait for the root, so they cannot hear from it.
Outcome reduceToRoot(CommState& state, const ReductionCall& call, const Reduction& reduction) {
  if (call.valid && call.inCount == 0) {
    return {};
  }
  const bool eager = isEagerOverMpi(state.comm(), call.inCount > 0 ? call.inBytes() : 0);
  if (eager) {
    state.account(call.valid ? call.inBytes() : 0, true);
  }
  if (state.ring() != nullptr) {
    return reduceOnHost(state, call, reduction);
  }
  if (!eager) {
    return reduceTogether(state, call, reduction);
  }
  if (!call.valid) {
    return {Reason::refused};
  }
  return {.status = state.orFail([&] { return reduceOverMpi(state.comm(), call, reduction); })};
}

Outcome startAllreduce(CommState& state, ReductionCall call, const Reduction& reduction) {
  call.valid = call.valid && call.call.request != nullptr;
  if (PendingCalls* pending = state.pendingCalls()) {
    try {
      pending->start(call, reduction);
    } catch (const std::exception&) {
      state.drain();
      state.orFail([] { throw; });
    }
    return {call.valid ? Reason::none : Reason::refused};
  }
  state.accountNonblocking(call.valid ? call.inBytes() : 0, true);
  if (!call.valid) {
    return {Reason::refused};
  }
  return state.orFail(
      [&] { return startOverMpi(state.comm(), call, reduction, state.spansHosts()); });
}

// Ranks whose datatypes have the same signature may still differ in their elements.
Outcome runUserOperation(CommState& state, const ReductionCall& call, EagerLabel::Data place) {
  const detail::Custom custom = customOf(call);
  try {
    if (state.reduce(call, Reduction(custom), place != EagerLabel::inBuffer)) {
      return {};
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::mismatch) {
      throw;
    }
  }
  return {place == EagerLabel::inGpuBuffer ? Reason::gpu : Reason::derivedType};
}

Outcome applyOnHost(CommState& state, const ReductionCall& call) {
  constexpr uint32_t kUserOperation = UINT32_MAX;
  const ProgramComm& comm = state.comm();
  std::optional<Outcome> outcome;
  Packer packer(comm.handle);
  const std::optional<Error> mismatch = state.onRing([&](EagerRing& ring) {
    EagerCall eager(ring, comm, call.call.row(), call.call.root, kUserOperation);
    const size_t bytes = call.inBytes();
    if (!call.valid || !packsInRing(comm, bytes)) {
      outcome = agreeOnLarge(eager, bytes, call.valid ? placeOf(call) : EagerLabel::invalid);
      return eager.finish();
    }
    packer.pack({displaced(call.in, 0), call.inCount, &call.datatype,
                 call.datatype.gapless && call.inputIsOnHost()},
                eager.reserve(bytes));
    eager.post(bytes, packer.hasFailed() ? EagerLabel::invalid : EagerLabel::inEntry);
    outcome = Outcome{};
    if (call.gets && !packer.hasFailed()) {
      if (eager.awaitSenders() != EagerLabel::inEntry) {
        outcome = Outcome{eager.agreeWithAll()};
      }
      if (outcome->passedOn == Reason::none && (eager.expectEverywhere(bytes), eager.agreed())) {
        foldPackedEntries(eager, comm, call, packer, state.scratch());
      }
    }
    return eager.finish();
  });
  if (mismatch) {
    throw Error(*mismatch);
  }
  return outcome ? Outcome{outcome->passedOn, packer.conclude()}
                 : runUserOperation(state, call, EagerLabel::inBuffer);
}

// The bits of a user's operation are not promised, so it is taken only where that is faster.
Outcome serveUserOperation(const MpiCall& given) {
  if (given.function == Function::iallreduce) {
    return {Reason::userOperation};  // It may run only on a thread of the program's.
  }
  CommState* state = servedState(given.comm, Purpose::other);
  if (state == nullptr) {
    return passOnForCommunicator(given.comm);
  }
  const Datatype datatype = describe(given.send.datatype);
  const ReductionCall call(given, datatype, state->comm());
  const size_t bytes = call.valid ? call.inBytes() : 0;
  if (call.valid && bytes == 0) {
    return {};
  }
  state->drain();
  state->account(bytes, true);
  if (state->ring() != nullptr) {
    return applyOnHost(*state, call);
  }
  if (!state->isSetUp() || bytes < kLeastUserBytesAcrossHosts) {
    return {state->spansHosts() ? Reason::network : Reason::notSetUp};
  }
  return runUserOperation(*state, call, state->orFail([&] { return placeOf(call); }));
}

}  // namespace

Outcome serveReduction(const MpiCall& given) {
  const PredefinedOp* op = findOperation(given.op);
  if (op == nullptr) {
    return serveUserOperation(given);
  }
  const Datatype datatype = describe(given.send.datatype);
  const std::optional<Reduction> known = op->on(datatype);
  if (!known && (datatype.kind != Datatype::derived || op->families == 0)) {
    return {Reason::operation};
  }
  const bool together =
      given.function != Function::reduce && given.function != Function::iallreduce;
  CommState* state = servedState(given.comm, together ? Purpose::headers : Purpose::other);
  if (state == nullptr) {
    return passOnForCommunicator(given.comm);
  }
  ReductionCall call(given, datatype, state->comm());
  call.valid = call.valid && known;
  const Reduction reduction = known.value_or(Reduction(DataType::uint8, Op::sum));
  if (given.function == Function::iallreduce) {
    return startAllreduce(*state, call, reduction);
  }
  state->drain();
  return together ? reduceTogether(*state, call, reduction) : reduceToRoot(*state, call, reduction);
}

}  // namespace allfold::preload
