// The routes of the calls that reduce.
//
// The standard requires all ranks to give a predefined operation the same datatype. So if a call
// must go to MPI because of its operation, predefined datatype or communicator, each rank can
// decide that alone. Any other reason may hold on one rank only, which must then tell the others.
#include "preload/operations.h"
#include "preload/over_mpi.h"
#include "preload/routes.h"
#include "preload/user_operation.h"

namespace allfold::preload {
namespace {

void logGpuBuffer(CommState& state, const ReductionCall& call) noexcept {
  static std::atomic_flag logged;  // Relaxed: it guards no data.
  try {
    const char* cause = foreignGpuError(call.in);
    cause = cause == nullptr && call.gets ? foreignGpuError(call.out) : cause;
    if (cause != nullptr && detail::Adapter::settingsOf(state.team()).log &&
        !logged.test_and_set(std::memory_order_relaxed)) {
      detail::logLine(detail::concat("a call goes to MPI, because ", cause));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the other ranks are waiting.
  }
}

/// Runs a reduction in which the ranks first agree on whether allfold takes it.
Outcome reduceTogether(CommState& state, const ReductionCall& call, detail::Arguments& arguments) {
  const bool onGpu = call.valid && !(call.inputIsOnHost() && call.outputIsOnHost());
  if (onGpu) [[unlikely]] {
    logGpuBuffer(state, call);
    arguments.localError = CommState::kRefusal;
  }
  return {state.run(arguments) ? Reason::none : onGpu ? Reason::gpu : Reason::refused};
}

// Serves MPI_Reduce. As in MPI, the senders of a small call do not wait for the root, so the root
// cannot tell them to pass the call on.
Outcome reduceToRoot(CommState& state, const ReductionCall& call, const Reduction& reduction) {
  if (call.valid && call.inCount == 0) {
    return {};
  }
  detail::Arguments& arguments = state.translate(call, reduction);
  if (state.onlyHost() == nullptr) {
    if (!isEagerOverMpi(state.comm(), call.inCount > 0 ? call.inBytes() : 0)) {
      return reduceTogether(state, call, arguments);
    }
    return call.valid ? state.orFail([&] { return reduceOverMpi(state.comm(), call, reduction); })
                      : Outcome{Reason::refused};
  }
  arguments.waiting = detail::Waiting::forGivers;
  if (!call.fitsEntry(state.comm())) {
    return reduceTogether(state, call, arguments);
  }
  HostBuffers buffers = state.orFail([&] { return HostBuffers(call); });
  arguments.in = buffers.in;
  arguments.out = buffers.out;
  if (!state.run(arguments)) {
    return {Reason::refused};
  }
  buffers.copyOut();
  return {};
}

Outcome startAllreduce(CommState& state, ReductionCall call, const Reduction& reduction) {
  call.valid = call.valid && call.call.request != nullptr;
  if (state.onlyHost() == nullptr) {
    return call.valid ? state.orFail([&] { return startOverMpi(state, call, reduction); })
                      : Outcome{Reason::refused};
  }
  try {
    state.pendingCalls().start(call, reduction);
  } catch (const std::exception&) {
    state.drain();
    state.orFail([] { throw; });
  }
  return {call.valid ? Reason::none : Reason::refused};
}

Outcome serveUserOperation(const MpiCall& given) {
  // Across hosts, a smaller call gains less than a refusal would cost.
  constexpr size_t kLeastBytesAcrossHosts = 512 * detail::kKiB;
  if (given.function == Function::iallreduce) {
    // A user's operation may run only on a thread of the program's.
    return {Reason::userOperation};
  }
  CommState* state = servedState(given.comm);
  if (state == nullptr) {
    return passOnForCommunicator(given.comm);
  }
  const Datatype datatype = describe(given.send.datatype);
  const ReductionCall call(given, datatype, state->comm());
  const size_t bytes = call.valid ? call.inBytes() : 0;
  if (call.valid && bytes == 0) {
    return {};
  }
  if (state->onlyHost() == nullptr && bytes < kLeastBytesAcrossHosts) {
    return {Reason::network};
  }
  state->drain();
  return applyUserOperation(*state, call);
}

}  // namespace

Outcome serveReduction(const MpiCall& given) {
  const PredefinedOp* op = findPredefinedOp(given.op);
  if (op == nullptr) {
    return serveUserOperation(given);
  }
  const Datatype datatype = describe(given.send.datatype);
  const std::optional<Reduction> known = op->on(datatype);
  if (!known && (datatype.kind != Datatype::derived || op->families == 0)) {
    return {Reason::operation};
  }
  CommState* state = servedState(given.comm);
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
  return given.function == Function::reduce
             ? reduceToRoot(*state, call, reduction)
             : reduceTogether(*state, call, state->translate(call, reduction));
}

}  // namespace allfold::preload
