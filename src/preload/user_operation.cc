#include "preload/user_operation.h"

#include <bit>

#include "base/buffer_checks.h"
#include "mpi/status.h"
#include "reduce/reducer.h"
#include "reduce/registry.h"

namespace allfold::preload {
namespace {

/// The operation sees its operands as the datatype lays them out, so each level of the tree has
/// room for one in that form.
class PackedFold {
 public:
  PackedFold(const EagerCall& eager, const ProgramComm& comm, const ReductionCall& call,
             Packer& packer, detail::Scratch& memory)
      : eager_(eager), call_(call), packer_(packer) {
    MPI_Aint start = 0;
    MPI_Aint length = call.datatype.extent;
    if (!call.datatype.gapless) {
      PMPI_Type_get_true_extent(call.datatype.handle, &start, &length);
    }
    // An operation on structs may well copy their padding.
    length = std::max(length, call.datatype.extent);
    const MPI_Count last = (call.outCount - 1) * call.datatype.extent;
    const MPI_Count first = (start + std::min<MPI_Count>(last, 0)) & -MPI_Count{kCacheLineBytes};
    pitch_ = roundUp(static_cast<size_t>(start + std::max<MPI_Count>(last, 0) + length - first),
                     kCacheLineBytes);
    const auto levels = static_cast<size_t>(std::bit_width(comm.count() - 1)) + 1;
    origin_ = displaced(memory.reserve(detail::checkedBytes(levels, pitch_)), -first);
  }

  Block levelAt(size_t level) const {
    return {displaced(origin_, static_cast<MPI_Count>(level) * static_cast<MPI_Count>(pitch_)),
            call_.outCount, &call_.datatype, call_.datatype.gapless};
  }

  /// Leaves the fold of these ranks in `to`, and uses the levels from `level` on.
  void fold(int first, int ranks, const Block& to, size_t level) {
    if (ranks == 1) {
      packer_.unpack(inputOf(first), to.bytes(), to);
      return;
    }
    const auto half = static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks - 1)));
    fold(first + half, ranks - half, to, level);
    fold(first, half, levelAt(level), level + 1);  // A copy even of one rank's: see customOf().
    if (!packer_.hasFailed()) {
      packer_.note(PMPI_Reduce_local(levelAt(level).data, to.data, static_cast<int>(to.count),
                                     call_.datatype.handle, call_.call.op));
    }
  }

 private:
  const std::byte* inputOf(int rank) const {
    return eager_.payloadOf(rank) + static_cast<size_t>(call_.outStart) * call_.datatype.size;
  }

  const EagerCall& eager_;
  const ReductionCall& call_;
  Packer& packer_;
  size_t pitch_;
  std::byte* origin_;
};

}  // namespace

EagerLabel::Data placeOf(const ReductionCall& call) {
  const size_t size = call.datatype.size;
  if (size == 0 || size > Reduction::kMaxElementSize || !call.datatype.isContiguous()) {
    return EagerLabel::inDerivedType;
  }
  return call.inputIsOnHost() && call.outputIsOnHost() ? EagerLabel::inBuffer
                                                       : EagerLabel::inGpuBuffer;
}

// MPI's functions overwrite their second operand. Some also write to the first, which MPI's own
// algorithms bear, and which here may be a send buffer or be read by other ranks. So they get
// copies. The steps run on a block at a time.
detail::Custom customOf(const ReductionCall& call) {
  const auto combine = [&call](void* out, const void* a, const void* b, size_t count) {
    const size_t bytes = count * call.datatype.size;
    detail::Block first;
    detail::copyBytes(&first, a, bytes);
    detail::copyBytes(out, b, bytes);
    detail::checkMpi(
        PMPI_Reduce_local(&first, out, static_cast<int>(count), call.datatype.handle, call.call.op),
        "MPI_Reduce_local");
  };
  return {.steps = {.elementSize = call.datatype.size,
                    .partialSize = call.datatype.size,
                    .combine = combine,
                    .outMayBeB = true,
                    .keepsFloatModes = true},
          .id = detail::ownId(detail::OwnReducer::mpiUserOperation)};
}

void foldPackedEntries(const EagerCall& eager, const ProgramComm& comm, const ReductionCall& call,
                       Packer& packer, detail::Scratch& memory) {
  if (call.outCount == 0 || call.datatype.size == 0) {
    return;
  }
  PackedFold tree(eager, comm, call, packer, memory);
  const Block out{displaced(call.out, 0), call.outCount, &call.datatype,
                  call.datatype.gapless && call.outputIsOnHost()};
  tree.fold(0, comm.size, out.plain ? out : tree.levelAt(0), 1);
  if (!out.plain) {
    packer.copy(tree.levelAt(0), out);
  }
}

}  // namespace allfold::preload
