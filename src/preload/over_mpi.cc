#include "preload/over_mpi.h"

#include <allfold/reduce.h>

#include <limits>

#include "mpi/status.h"
#include "preload/next.h"
#include "preload/operations.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;
using detail::kKiB;
using detail::kMiB;

constexpr size_t kMostGatheredBytes = 32 * kMiB;

/// Room for the whole input of each rank.
class AllInputs {
 public:
  AllInputs(size_t ranks, const ReductionCall& call)
      : count_(static_cast<size_t>(call.inCount)), sources_(ranks) {
    const size_t pitch = count_ * static_cast<size_t>(call.datatype.extent);
    memory_.reserve(ranks * pitch);
    for (size_t rank = 0; rank < ranks; ++rank) {
      sources_[rank] = data() + rank * pitch;
    }
  }

  std::byte* data() const { return memory_.data(); }
  void foldInto(void* out, const Reduction& reduction) const {
    fold(out, sources_, count_, reduction);
  }
  void leak() { memory_.leak(); }

 private:
  size_t count_;
  std::vector<const void*> sources_;
  detail::Scratch memory_;
};

/// One nonblocking collective of MPI's, and local work after it.
class AllreduceOverMpi final : public Operation {
 public:
  AllreduceOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction)
      : buffers_(call), reduction_(reduction) {
    if (!hasOneResultInAnyOrder(reduction, comm.size)) {
      inputs_.emplace(comm.count(), call);
    }
  }
  AllreduceOverMpi(const AllreduceOverMpi&) = delete;
  AllreduceOverMpi& operator=(const AllreduceOverMpi&) = delete;
  ~AllreduceOverMpi() override {
    if (request_ != MPI_REQUEST_NULL && inputs_) {
      inputs_->leak();
    }
  }

  void start(const ReductionCall& call) {
    const auto count = static_cast<int>(call.inCount);
    MPI_Datatype type = call.datatype.handle;
    MPI_Comm comm = call.call.comm;
    checkMpi(inputs_ ? ALLFOLD_MPI_OWN(Iallgather)(buffers_.in, count, type, inputs_->data(), count,
                                                   type, comm, &request_)
                     : ALLFOLD_MPI_OWN(Iallreduce)(
                           buffers_.in == buffers_.out ? MPI_IN_PLACE : buffers_.in, buffers_.out,
                           count, type, withOwnKernels(call.call.op), comm, &request_),
             "MPI_Iallreduce");
  }

  bool poll(bool /*hurries*/) override {
    int done = 0;
    checkMpi(ALLFOLD_MPI_OWN(Test)(&request_, &done, MPI_STATUS_IGNORE), "MPI_Iallreduce");
    if (done == 0) {
      return false;
    }
    if (inputs_) {
      inputs_->foldInto(buffers_.out, reduction_);
    }
    buffers_.copyOut();
    return true;
  }

 private:
  HostBuffers buffers_;
  std::optional<AllInputs> inputs_;  // Empty if MPI's own reduction gives the same bits.
  Reduction reduction_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

// The limit shrinks with the number of ranks, because the root may have to hold all inputs.
bool isEagerOverMpi(const ProgramComm& comm, size_t bytes) {
  return bytes <= std::clamp(kMiB / comm.count(), 256 * size_t{1}, 64 * kKiB);
}

Outcome reduceOverMpi(const ProgramComm& comm, const ReductionCall& call,
                      const Reduction& reduction) {
  const auto count = static_cast<int>(call.inCount);
  MPI_Datatype datatype = call.datatype.handle;
  const int root = call.call.root;
  HostBuffers buffers(call);
  int status = MPI_SUCCESS;
  if (hasOneResultInAnyOrder(reduction, comm.size)) {
    status =
        ALLFOLD_MPI_OWN(Reduce)(buffers.in == buffers.out ? MPI_IN_PLACE : buffers.in, buffers.out,
                                count, datatype, withOwnKernels(call.call.op), root, comm.handle);
  } else if (!call.gets) {
    status = ALLFOLD_MPI_OWN(Gather)(buffers.in, count, datatype, nullptr, count, datatype, root,
                                     comm.handle);
  } else {
    const AllInputs inputs(comm.count(), call);
    status = ALLFOLD_MPI_OWN(Gather)(buffers.in, count, datatype, inputs.data(), count, datatype,
                                     root, comm.handle);
    if (status == MPI_SUCCESS) {
      inputs.foldInto(buffers.out, reduction);
    }
  }
  buffers.copyOut();
  return {.status = status};
}

// A second step could start only once the program tests the request, and the other ranks might
// wait for it for ever. So every rank gets all inputs, if there is room for them.
Outcome startOverMpi(CommState& state, const ReductionCall& call, const Reduction& reduction) {
  const ProgramComm& comm = state.comm();
  const MpiCall& given = call.call;
  if (call.inCount > std::numeric_limits<int>::max()) {
    return {Reason::tooLarge};
  }
  const bool inAnyOrder = hasOneResultInAnyOrder(reduction, comm.size);
  if (inAnyOrder && call.inputIsOnHost() && call.outputIsOnHost()) {
    return {.status = ALLFOLD_MPI_OWN(Iallreduce)(
                given.send.data, call.out, static_cast<int>(call.inCount), given.send.datatype,
                withOwnKernels(given.op), given.comm, given.request)};
  }
  if (!inAnyOrder && call.inBytes() > kMostGatheredBytes / comm.count()) {
    return {Reason::tooLarge};
  }
  const auto operation = std::make_shared<AllreduceOverMpi>(comm, call, reduction);
  startRequest(operation, given, state.lastRequest(), [&] { operation->start(call); });
  return {};
}

}  // namespace allfold::preload
