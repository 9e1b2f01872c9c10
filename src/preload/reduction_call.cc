#include "preload/reduction_call.h"

namespace allfold::preload {
namespace {

void copyByMpi(const void* from, void* to, MPI_Count count, const Datatype& datatype,
               MPI_Comm comm) {
  Packer packer(comm);
  packer.copy({displaced(from, 0), count, &datatype, false},
              {displaced(to, 0), count, &datatype, false});
  if (packer.hasFailed()) {
    throw Error(ErrorCode::system, "MPI could not copy a buffer that is on a GPU");
  }
}

}  // namespace

void ReductionCall::countBlocks(const ProgramComm& comm) {
  const bool varies = call.row().varies;
  valid = !varies || !call.send.counts.isNull();
  inCount = 0;
  for (size_t rank = 0; valid && rank < comm.count(); ++rank) {
    const MPI_Count count = varies ? call.send.counts[rank] : call.send.count;
    if (rank == comm.own()) {
      outStart = inCount;
      outCount = count;
    }
    valid = count >= 0 && !__builtin_add_overflow(inCount, count, &inCount);
  }
}

void HostBuffers::copyIn(const ReductionCall& call) {
  copy_ = std::make_unique<Copy>(Copy{call.datatype, call.outCount, call.out, call.call.comm, {}});
  std::byte* memory =
      copy_->memory.reserve(static_cast<size_t>(call.inCount * call.datatype.extent));
  copyByMpi(in, memory, call.inCount, call.datatype, call.call.comm);
  in = memory;
  out = call.gets ? memory : nullptr;
}

void HostBuffers::copyOutByMpi() {
  if (out != nullptr) {
    copyByMpi(out, copy_->out, copy_->count, copy_->datatype, copy_->comm);
  }
}

}  // namespace allfold::preload
