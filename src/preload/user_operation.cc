#include "preload/user_operation.h"

#include <allfold/detail/steps.h>

#include "mpi/status.h"
#include "reduce/reducer.h"
#include "reduce/registry.h"

namespace allfold::preload {
namespace {

detail::Custom customOf(size_t elementSize, detail::Steps::Combine combine) {
  return {.steps = {.elementSize = elementSize,
                    .partialSize = elementSize,
                    .combine = std::move(combine),
                    .outMayBeB = true,
                    .keepsFloatModes = true},
          .id = detail::ownId(detail::OwnReducer::mpiUserOperation)};
}

void reduceLocally(const ReductionCall& call, const void* first, void* second, size_t count) {
  detail::checkMpi(
      PMPI_Reduce_local(first, second, static_cast<int>(count), call.datatype.handle, call.call.op),
      "MPI_Reduce_local");
}

// A user function overwrites its second operand. Some also write to the first, which MPI's own
// algorithms tolerate, but here it may be a send buffer or be read by other ranks. So the function
// gets copies of both. The reducer is called on at most one detail::Block at a time, so the copy
// fits.
void combineContiguous(const ReductionCall& call, void* out, const void* a, const void* b,
                       size_t count) {
  const size_t bytes = count * call.datatype.size;
  detail::Block first;
  detail::copyBytes(&first, a, bytes);
  detail::copyBytes(out, b, bytes);
  reduceLocally(call, &first, out, count);
}

void throwIfPackingFailed(const Packer& packer) {
  if (packer.hasFailed()) {
    throw Error(ErrorCode::system, "MPI could not pack the operands of an operation");
  }
}

// The operation sees its operands as the datatype lays them out, so both are unpacked for it.
void combinePacked(const ReductionCall& call, detail::Scratch& memory, void* out, const void* a,
                   const void* b) {
  MPI_Aint start = 0;
  MPI_Aint length = 0;
  PMPI_Type_get_true_extent(call.datatype.handle, &start, &length);
  length =
      std::max(length, call.datatype.extent);  // An operation may well copy a struct's padding.
  const MPI_Count last = (call.inCount - 1) * call.datatype.extent;
  const MPI_Count lowest = (start + std::min<MPI_Count>(last, 0)) & -MPI_Count{kCacheLineBytes};
  const size_t pitch = roundUp(
      static_cast<size_t>(start + std::max<MPI_Count>(last, 0) + length - lowest), kCacheLineBytes);
  const Block first{displaced(memory.reserve(2 * pitch), -lowest), call.inCount, &call.datatype,
                    false};
  const Block second{displaced(first.data, static_cast<MPI_Count>(pitch)), call.inCount,
                     &call.datatype, false};
  Packer packer(call.call.comm);
  packer.unpack(static_cast<const std::byte*>(a), call.inBytes(), first);
  packer.unpack(static_cast<const std::byte*>(b), call.inBytes(), second);
  throwIfPackingFailed(packer);
  reduceLocally(call, first.data, second.data, static_cast<size_t>(call.inCount));
  packer.pack(second, static_cast<std::byte*>(out));
  throwIfPackingFailed(packer);
}

// Reduces a small call with its whole packed input as one element. Ranks whose datatypes have the
// same type signature may still differ in element size, and a sender that returns early could not
// be told of that. In a reduce-scatter, every rank folds the whole input and keeps its block.
Outcome applyToWholeInput(CommState& state, const ReductionCall& call) {
  const bool isGapless = call.datatype.gapless;
  const detail::Custom custom =
      customOf(call.inBytes(), [&call, &state](void* out, const void* a, const void* b, size_t) {
        call.datatype.gapless
            ? combineContiguous(call, out, a, b, static_cast<size_t>(call.inCount))
            : combinePacked(call, state.scratch(), out, a, b);
      });
  const Block in{displaced(call.in, 0), call.inCount, &call.datatype,
                 isGapless && call.inputIsOnHost()};
  const Block out{displaced(call.out, 0), call.outCount, &call.datatype,
                  isGapless && call.outputIsOnHost()};
  const bool isToRoot = call.call.function == Function::reduce;
  const bool writesOutput = out.plain && !call.call.pattern().scatters();
  detail::Block packed;
  Packer packer(call.call.comm);
  if (!in.plain) {
    packer.pack(in, packed.bytes.data());
  }
  if (!state.run({.collective = isToRoot ? Collective::reduce : Collective::allreduce,
                  .in = in.plain ? in.data : packed.bytes.data(),
                  .out = writesOutput ? out.data : packed.bytes.data(),
                  .count = 1,
                  .reduction = Reduction(custom),
                  .root = call.call.root,
                  .localError = packer.hasFailed() ? CommState::kRefusal : nullptr,
                  .waiting = isToRoot ? detail::Waiting::forGivers : detail::Waiting::forAll})) {
    return packer.hasFailed() ? Outcome{.status = packer.conclude()} : Outcome{Reason::refused};
  }
  if (call.gets && !writesOutput) {
    packer.unpack(packed.bytes.data() + static_cast<size_t>(call.outStart) * call.datatype.size,
                  out.bytes(), out);
  }
  return {.status = packer.conclude()};
}

/// Why allfold's collectives cannot work on the call's buffers where they are, if they cannot.
Reason obstacleIn(const ReductionCall& call) {
  const size_t size = call.datatype.size;
  if (!call.valid) {
    return Reason::refused;
  }
  if (size == 0 || size > Reduction::kMaxElementSize || !call.datatype.isContiguous()) {
    return Reason::derivedType;
  }
  return call.inputIsOnHost() && call.outputIsOnHost() ? Reason::none : Reason::gpu;
}

}  // namespace

Outcome applyUserOperation(CommState& state, const ReductionCall& call) {
  if (call.valid && call.inBytes() <= Reduction::kMaxElementSize) {
    return applyToWholeInput(state, call);
  }
  const Reason obstacle = state.orFail([&] { return obstacleIn(call); });
  const detail::Custom custom =
      customOf(call.datatype.size, [&call](void* out, const void* a, const void* b, size_t count) {
        combineContiguous(call, out, a, b, count);
      });
  detail::Arguments& arguments = state.translate(call, Reduction(custom));
  arguments.localError = obstacle != Reason::none ? CommState::kRefusal : nullptr;
  if (state.runUnlessRanksDiffer(arguments)) {
    return {};
  }
  return {obstacle != Reason::none ? obstacle : Reason::derivedType};
}

}  // namespace allfold::preload
