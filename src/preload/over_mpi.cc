#include "preload/over_mpi.h"

#include <allfold/reduce.h>

#include <limits>

#include "base/buffer_checks.h"
#include "mpi/status.h"
#include "preload/errors.h"
#include "preload/next.h"
#include "preload/operations.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;
using detail::kKiB;
using detail::kMiB;

/// The arguments of MPI_Alltoallw, which is safe beside a duplication, and a pointer to each rank's
/// values. They lie at the start of a Scratch.
struct Lists {
  static size_t bytesFor(size_t ranks) {
    return roundUp(ranks * (sizeof(void*) + sizeof(MPI_Datatype) + 4 * sizeof(int)),
                   kCacheLineBytes);
  }

  Lists(std::byte* memory, size_t ranks)
      : sources(reinterpret_cast<const void**>(memory), ranks),
        types(reinterpret_cast<MPI_Datatype*>(memory + sources.size_bytes())),
        sendCounts(reinterpret_cast<int*>(types + ranks)),
        sendOffsets(sendCounts + ranks),
        receiveCounts(sendOffsets + ranks),
        receiveOffsets(receiveCounts + ranks) {}

  void exchange(const void* in, void* out, MPI_Datatype datatype, MPI_Comm comm) const {
    std::fill_n(types, sources.size(), datatype);
    checkMpi(ALLFOLD_MPIS(Alltoallw)(in, sendCounts, sendOffsets, types, out, receiveCounts,
                                     receiveOffsets, types, comm),
             "MPI_Alltoallw");
  }

  std::span<const void*> sources;
  MPI_Datatype* types;
  int* sendCounts;
  int* sendOffsets;
  int* receiveCounts;
  int* receiveOffsets;
};

/// Room for the whole input of each rank, and for pointers to them.
class AllInputs {
 public:
  AllInputs(size_t ranks, size_t count, const Datatype& datatype)
      : ranks_(ranks), count_(count), pitch_(count * static_cast<size_t>(datatype.extent)) {
    memory_.reserve(Lists::bytesFor(ranks) + detail::checkedBytes(ranks, pitch_));
  }

  std::byte* data() const { return memory_.data() + Lists::bytesFor(ranks_); }

  void foldInto(void* out, const Reduction& reduction) const {
    const Lists lists(memory_.data(), ranks_);
    for (size_t rank = 0; rank < ranks_; ++rank) {
      lists.sources[rank] = data() + rank * pitch_;
    }
    fold(out, lists.sources, count_, reduction);
  }

  void leak() { memory_.leak(); }

 private:
  size_t ranks_;
  size_t count_;
  size_t pitch_;
  detail::Scratch memory_;
};

/// One nonblocking collective of MPI's, and local work after it.
class AllreduceOverMpi final : public Operation {
 public:
  AllreduceOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction)
      : buffers_(call), reduction_(reduction) {
    if (!hasOneResultInAnyOrder(reduction, comm.size)) {
      inputs_.emplace(comm.count(), static_cast<size_t>(call.inCount), call.datatype);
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
    checkMpi(inputs_ ? ALLFOLD_MPIS(Iallgather)(buffers_.in, count, type, inputs_->data(), count,
                                                type, comm, &request_)
                     : ALLFOLD_MPIS(Iallreduce)(
                           buffers_.in == buffers_.out ? MPI_IN_PLACE : buffers_.in, buffers_.out,
                           count, type, withOwnKernels(call.call.op), comm, &request_),
             "MPI_Iallreduce");
  }

  bool advance(bool waits) override {
    int done = 1;
    checkMpi(waits ? ALLFOLD_MPIS(Wait)(&request_, MPI_STATUS_IGNORE)
                   : ALLFOLD_MPIS(Test)(&request_, &done, MPI_STATUS_IGNORE),
             "MPI_Iallreduce");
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
  std::optional<AllInputs> inputs_;  // Unless MPI's own algorithm reaches the same bits.
  Reduction reduction_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

ReductionOverMpi::ReductionOverMpi(const ProgramComm& comm, const ReductionCall& call,
                                   const Reduction& reduction, std::span<const size_t> counts,
                                   size_t limit)
    : comm_(comm), call_(call), reduction_(reduction), counts_(counts), valid_(inspectBuffers()) {
  if (!valid_ || input_.size() > limit / comm.count()) {
    return;
  }
  if (input_.size() <= comm.inlineBytes) {
    memory_.reserve(Lists::bytesFor(comm.count()));
  } else if (!usesMpisAlgorithm()) {
    Slice own{};
    for (size_t rank = 0; rank <= comm.own(); ++rank) {
      own = sliceOf(rank, own);
    }
    memory_.reserve(Lists::bytesFor(comm.count()) +
                    comm.count() * own.count * reduction.elementSize());
  }
}

bool ReductionOverMpi::inspectBuffers() {
  if (!call_.valid) {
    return false;
  }
  try {
    const size_t size = reduction_.elementSize();
    const size_t inBytes = detail::checkedBytes(static_cast<size_t>(call_.inCount), size);
    const size_t outBytes = call_.gets ? static_cast<size_t>(call_.outCount) * size : 0;
    detail::checkBuffer(call_.in, inBytes, "input");
    detail::checkBuffer(call_.out, outBytes, "output");
    detail::checkOverlap(call_.in, inBytes, call_.out, outBytes, call_.inPlace || outBytes == 0);
    input_ = {static_cast<const std::byte*>(call_.in),
              spanOf(call_.datatype, static_cast<size_t>(call_.inCount))};
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Some of MPI's reduce-scatters write beyond the result when they are in place.
bool ReductionOverMpi::usesMpisAlgorithm() const {
  return !comm_.besideDuplication && !call_.call.pattern().scatters() &&
         hasOneResultInAnyOrder(reduction_, comm_.size);
}

// It saves a second exchange.
bool ReductionOverMpi::foldsAllEverywhere() const {
  return !call_.call.pattern().scatters() && input_.size() * comm_.count() <= 64 * kKiB;
}

/// The elements that `rank` folds.
Slice ReductionOverMpi::sliceOf(size_t rank, Slice before) const {
  const auto total = static_cast<size_t>(call_.inCount);
  if (foldsAllEverywhere()) {
    const bool gets = detail::Pattern::includes(call_.call.pattern().getters,
                                                static_cast<int>(rank), call_.call.root);
    return {0, gets ? total : 0};
  }
  const size_t start = before.offset + before.count;
  return {start, counts_.empty() ? total * (rank + 1) / comm_.count() - start : counts_[rank]};
}

void ReductionOverMpi::run(const Headers& headers) {
  if (input_.size() > comm_.inlineBytes) {
    usesMpisAlgorithm() ? runMpisAlgorithm() : exchangeAndFold();
  } else if (call_.gets) {
    const Lists lists(memory_.data(), comm_.count());
    for (size_t rank = 0; rank < comm_.count(); ++rank) {
      lists.sources[rank] = headers.inputOf(rank) + call_.outStart * call_.datatype.extent;
    }
    fold(call_.out, lists.sources, static_cast<size_t>(call_.outCount), reduction_);
  }
}

void ReductionOverMpi::runMpisAlgorithm() {
  const MpiCall& call = call_.call;
  const auto count = static_cast<int>(call_.inCount);
  MPI_Op op = withOwnKernels(call.op);
  if (call.function == Function::reduce) {
    checkMpi(ALLFOLD_MPIS(Reduce)(call.send.data, call_.out, count, call.send.datatype, op,
                                  call.root, call.comm),
             "MPI_Reduce");
  } else {
    checkMpi(ALLFOLD_MPIS(Allreduce)(call.send.data, call_.out, count, call.send.datatype, op,
                                     call.comm),
             "MPI_Allreduce");
  }
}

void ReductionOverMpi::exchangeAndFold() {
  const size_t ranks = comm_.count();
  const size_t size = reduction_.elementSize();
  const Lists lists(memory_.data(), ranks);
  std::byte* values = memory_.data() + Lists::bytesFor(ranks);
  Slice slice{};
  for (size_t rank = 0; rank < ranks; ++rank) {
    slice = sliceOf(rank, slice);
    lists.sendCounts[rank] = static_cast<int>(slice.count);
    lists.sendOffsets[rank] = static_cast<int>(slice.offset * size);
  }
  const int own = lists.sendCounts[comm_.own()];
  for (size_t rank = 0; rank < ranks; ++rank) {
    lists.receiveCounts[rank] = own;
    lists.receiveOffsets[rank] = own * static_cast<int>(rank * size);
    lists.sources[rank] = values + lists.receiveOffsets[rank];
  }
  lists.exchange(call_.in, values, call_.datatype.handle, comm_.handle);
  const detail::Pattern& pattern = call_.call.pattern();
  const bool ends = pattern.scatters() || foldsAllEverywhere();
  fold(ends ? call_.out : values, lists.sources, static_cast<size_t>(own), reduction_);
  if (ends) {
    return;
  }
  for (size_t rank = 0; rank < ranks; ++rank) {
    const bool gets =
        detail::Pattern::includes(pattern.getters, static_cast<int>(rank), call_.call.root);
    const int theirs = std::exchange(lists.sendCounts[rank], gets ? own : 0);
    lists.receiveCounts[rank] = call_.gets ? theirs : 0;
    lists.receiveOffsets[rank] = std::exchange(lists.sendOffsets[rank], 0);
  }
  lists.exchange(values, call_.out, call_.datatype.handle, comm_.handle);
}

// The root may have to hold all inputs.
bool isEagerOverMpi(const ProgramComm& comm, size_t bytes) {
  return bytes <= std::clamp(kMiB / comm.count(), 256 * size_t{1}, 64 * kKiB);
}

int reduceOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction) {
  const auto count = static_cast<int>(call.inCount);
  MPI_Datatype datatype = call.datatype.handle;
  const int root = call.call.root;
  HostBuffers buffers(call);
  int status = MPI_SUCCESS;
  if (hasOneResultInAnyOrder(reduction, comm.size)) {
    status =
        ALLFOLD_MPIS(Reduce)(buffers.in == buffers.out ? MPI_IN_PLACE : buffers.in, buffers.out,
                             count, datatype, withOwnKernels(call.call.op), root, comm.handle);
  } else if (!call.gets) {
    status = ALLFOLD_MPIS(Gather)(buffers.in, count, datatype, nullptr, count, datatype, root,
                                  comm.handle);
  } else {
    const AllInputs inputs(comm.count(), static_cast<size_t>(count), call.datatype);
    status = ALLFOLD_MPIS(Gather)(buffers.in, count, datatype, inputs.data(), count, datatype, root,
                                  comm.handle);
    inputs.foldInto(buffers.out, reduction);
  }
  buffers.copyOut();
  return status;
}

// A second step could start only once the program tests the request, and the other ranks might
// wait for it for ever. So every rank gets all inputs, while that is not far more than MPI sends.
Outcome startOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction,
                     bool spansHosts) {
  const MpiCall& given = call.call;
  if (call.inCount > std::numeric_limits<int>::max()) {
    return {Reason::tooLarge};
  }
  const bool inAnyOrder = hasOneResultInAnyOrder(reduction, comm.size);
  if (inAnyOrder && call.inputIsOnHost() && call.outputIsOnHost()) {
    return {.status = ALLFOLD_MPIS(Iallreduce)(
                given.send.data, call.out, static_cast<int>(call.inCount), given.send.datatype,
                withOwnKernels(given.op), given.comm, given.request)};
  }
  if (!inAnyOrder && comm.size > (spansHosts ? 4 : 8) && call.inBytes() > kMiB / comm.count()) {
    return {Reason::tooLarge};
  }
  const auto operation = std::make_shared<AllreduceOverMpi>(comm, call, reduction);
  startRequest(operation, given, [&] { operation->start(call); });
  return {};
}

}  // namespace allfold::preload
